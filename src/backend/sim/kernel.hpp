// Runs one kernel, from any source, on the simulated GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/lib/arch/host/hardware.cuh"
#include "src/backend/sim/global_memory.hpp"
#include "src/core/launch.hpp"
#include "src/jit/source.hpp"

namespace raddle::detail::sim {

struct Watch;

struct Launch {
  const Gpu* gpu = nullptr;
  LaunchShape shape;
  const void* params = nullptr;
  std::size_t params_bytes = 0;
  std::vector<Allowance> memory{};
  std::uint64_t seed = 0;
  Watch* watch = nullptr;  // only for a user's kernel
};

/// Returns when the grid has ended. Throws Error (failed) with a report if the kernel breaks a rule.
void run_kernel(const KernelSource& source, const Launch& launch);
void run_kernel(std::string_view name, const KernelEntry& kernel, const Launch& launch);

}  // namespace raddle::detail::sim
