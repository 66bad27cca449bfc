// Builds a kernel for the host, through the disk cache, and loads it.
#pragma once

#include "kernels/lib/arch/host/hardware.cuh"
#include "src/jit/source.hpp"

namespace raddle::detail::sim {

/// The entry stays valid for the life of the process. Throws Error: `unavailable` without a host compiler
/// (RADDLE_HOST_CXX, or c++), `failed` with the compiler's output if the source does not compile.
const KernelEntry& load_kernel(const KernelSource& source);

/// Connects a loaded kernel to the simulator.
void install_instructions(Hardware& hardware);

}  // namespace raddle::detail::sim
