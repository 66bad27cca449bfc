// Gets kernels compiled, for a call that needs them now or for a program that asks ahead of time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "src/backend/cuda/compiler.hpp"
#include "src/core/plan.hpp"

namespace raddle::detail::cuda {

/// Those that are neither shipped nor cached.
std::vector<KernelSource> not_compiled(std::span<const KernelSource> sources);

/// These kernels of the plan, in order. If any has to be compiled, those that the call would need for other numbers of
/// tokens start compiling in the background. Throws as compile() does.
std::vector<CompiledKernel> compile_for_call(const Plan& plan, std::span<const detail::Kernel* const> kernels);

/// Is told how many of the missing kernels are done: first 0, and then each next number. Calls come one at a time, from
/// any thread. If it throws, no more kernels are started.
using ShowProgress = std::function<void(std::size_t done, std::size_t total)>;

/// Compiles, on all cores, those that are not compiled, and returns how many they were. Throws as
/// compile() does, and Error (failed) if the cache does not keep them all.
std::size_t warm(std::span<const KernelSource> sources, const ShowProgress& show);

}  // namespace raddle::detail::cuda
