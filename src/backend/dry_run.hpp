// Finds out what calls would run.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "src/core/plan.hpp"

namespace raddle::detail {

/// While it lives, this thread's calls are only planned, for `gpu` and whatever their device. They touch no operand,
/// so their addresses may be null. Without a `gpu`, the plans are for the cpu back end.
class DryRun {
 public:
  explicit DryRun(const Gpu* gpu) : gpu_(gpu), outer_(std::exchange(current_, this)) {}
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun() { current_ = outer_; }

  /// Null if this thread's calls run.
  static DryRun* current() { return current_; }

  [[nodiscard]] const Gpu* gpu() const { return gpu_; }
  void add(std::shared_ptr<const Plan> plan) { plans_.push_back(std::move(plan)); }
  /// In the order of the calls.
  [[nodiscard]] const Plans& plans() const { return plans_; }

 private:
  static inline thread_local DryRun* current_ = nullptr;
  const Gpu* gpu_;
  DryRun* outer_;
  Plans plans_;
};

}  // namespace raddle::detail
