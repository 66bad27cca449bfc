// Runs several products and routines as one call, on one workspace.
#pragma once

#include <functional>

#include "raddle/quantize.hpp"
#include "src/plan/routine.hpp"
#include "src/plan/validate.hpp"

namespace raddle::detail {

/// The work is gone through twice. The first time nothing runs: that finds every refusal, and the workspace's size.
class Sequence {
 public:
  /// `memory` is all of the caller's that the work touches.
  static void run(std::span<const NamedMemory> memory, const Options& options,
                  const std::function<void(Sequence&)>& work);

  /// Null on the cpu back end.
  [[nodiscard]] const Gpu* gpu() const { return gpu_; }
  [[nodiscard]] int sm_limit() const { return options_.sm_limit; }

  /// Scratch whose rows are aligned. With `batch`, it has rank 3.
  View take(DType type, std::int64_t rows, std::int64_t columns, std::optional<std::int64_t> batch = {});

  /// Gives back the scratch that was taken while it lived.
  class Scope {
   public:
    explicit Scope(Sequence& sequence) : sequence_(sequence), used_(sequence.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { sequence_.used_ = used_; }

   private:
    Sequence& sequence_;
    std::size_t used_;
  };

  /// A valid grouped call. Its memory is not checked for overlap.
  [[nodiscard]] Call grouped(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                             const Epilogue& epilogue = {}) const;

  /// A forced kernel holds for the products that have such a kernel.
  void multiply(Call call);

  void routine(std::span<const NamedMemory> memory, const std::function<Routine(const Gpu&)>& plan,
               const std::function<void()>& on_cpu);

  /// `groups` may be null.
  void quantize(const ConstView& x, const Groups* groups, const Quantized& out);

 private:
  Sequence(Device device, const Options& options);

  /// Returns the options for a part that needs this much scratch.
  Options with_scratch(std::size_t bytes, Options options);

  Device device_;
  const Gpu* gpu_;
  Options options_;
  std::byte* workspace_ = nullptr;  // null the first time
  std::size_t used_ = 0;
  std::size_t most_used_ = 0;
  bool kernel_matched_ = false;
};

}  // namespace raddle::detail
