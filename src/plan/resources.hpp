// What a kernel takes of an SM, and whether it can be built at all.
#pragma once

#include "kernels/config.cuh"
#include "src/plan/gpu.hpp"

namespace raddle::detail {

struct Resources {
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_sm = 1;  // that its registers leave room for
};

Resources resources_of(const KernelConfig& config);

/// How many blocks of the kernel an SM of `gpu` holds at once.
int resident_blocks(const KernelConfig& config, const Gpu& gpu);

/// Null if `config`, which multiplies, is a kernel that runs on `gpu`; otherwise the rule that it breaks.
const char* broken_rule(const KernelConfig& config, const Gpu& gpu);

}  // namespace raddle::detail
