// Refuses memory and streams that are not the GPU's. A kernel that touched them would take the whole context down.
#pragma once

#include "src/cuda/driver.hpp"
#include "src/plan/steps.hpp"

namespace raddle::detail::cuda {

/// Throws Error (invalid_argument), with the argument's name, unless the address is in this GPU's own
/// memory, in managed memory or in pinned host memory. The GPU's context must be current.
void check_address(const char* name, const void* address, int index, CUstream stream);

/// Likewise for each address that the steps use.
void check_memory(const StepList& steps, const Arguments& arguments, int index, CUstream stream);

/// Likewise, unless the stream runs on this GPU.
void check_stream(CUstream stream, int index);

}  // namespace raddle::detail::cuda
