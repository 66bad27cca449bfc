// Compiles kernels before they are needed. The work is another process's, and this one keeps only a socket to it. So
// no thread runs here while the program forks, captures a graph or exits.
#pragma once

#include <cstddef>
#include <span>

#include "src/core/plan.hpp"

namespace raddle::detail::cuda {

/// How many kernels compile in the background at once: RADDLE_BACKGROUND_JOBS, or else all cores but one, up to 16.
std::size_t background_jobs();

/// Starts putting in the cache the kernels that the call of `plan` would need for other numbers of tokens, and returns.
/// `compiling` are those that the caller is compiling now. If an earlier call foresaw them all, there is nothing to do.
/// What is unfinished when the process ends is dropped.
void compile_in_background(const Plan& plan, std::span<const detail::Kernel* const> compiling);

}  // namespace raddle::detail::cuda
