// The `sim` back end: the GPU kernels, compiled for the host and run on a model of the hardware.
#pragma once

#include <cstdint>

#include "src/core/plan.hpp"

namespace raddle::detail::sim {

/// The simulated GPU of compute capability 80, 86, 89 or 90: a real one's shared memory, but few SMs.
const Gpu& gpu(int arch);

/// Runs the launches to their end. `arguments` has a workspace if they need one. Throws Error (failed) with a report if
/// a kernel breaks a rule of the hardware.
void run(const Plan& plan, const Arguments& arguments);

/// Seeds the order of threads and the delays in this thread's next run; each run after it takes the next number.
/// RADDLE_SIM_SEED sets the first seed.
void set_seed(std::uint64_t seed);
std::uint64_t take_seed();

}  // namespace raddle::detail::sim
