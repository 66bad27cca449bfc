// Compiles in other processes. NVRTC locks some of its stages, so threads would wait for each other.
#pragma once

#include <functional>
#include <istream>
#include <optional>
#include <span>
#include <string>

#include "src/jit/source.hpp"

namespace raddle::detail::cuda {

/// A kernel for a worker to put in the cache, with the settings of the process that wants it.
struct Job {
  /// Throws Error (unavailable) without NVRTC.
  static Job of(KernelSource source);
  /// The next one, as encoded(); nothing at the end.
  static std::optional<Job> read(std::istream& stream);

  [[nodiscard]] std::string encoded() const;

  std::string nvrtc;
  std::string cache;
  KernelSource source;
  bool is_urgent = true;  // false for a kernel that may never be needed
};

/// Runs `raddle-compile COMMAND`, which reads jobs from `input` and prints nothing, and waits for it.
void run_compile_program(const char* command, int input);

/// Has a new worker do the job, and waits for it.
void run_worker(const Job& job);

/// Puts the kernels in the cache, on all cores. Whatever goes wrong in a worker only leaves its kernel to compile().
/// `advance` is called after each, from any thread; if it throws, no more are started.
void compile_in_workers(std::span<const KernelSource> sources, const std::function<void()>& advance = {});

}  // namespace raddle::detail::cuda
