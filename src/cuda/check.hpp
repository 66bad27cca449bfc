// The compile checks behind `raddle kernels --check`. They need no GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "kernels/config.cuh"
#include "src/cuda/compiler.hpp"

namespace raddle::detail::cuda {

/// Told each kernel's index and diagnosis as it finishes, from any thread but never from two at once.
using CheckProgress = std::function<void(std::size_t index, const Diagnosis& diagnosis)>;

/// Compiles on all cores, through the cache, and gives the diagnoses in order. A kernel that does not compile has the
/// compiler's message as its fault. Throws Error (unavailable) without NVRTC.
std::vector<Diagnosis> check_sources(std::span<const KernelSource> sources, const CheckProgress& progress = {});

inline std::vector<Diagnosis> check_kernels(std::span<const KernelConfig> kernels, const CheckProgress& progress = {}) {
  std::vector<KernelSource> sources;
  sources.reserve(kernels.size());
  for (const KernelConfig& kernel : kernels) sources.push_back(kernel_source(kernel));
  return check_sources(sources, progress);
}

}  // namespace raddle::detail::cuda
