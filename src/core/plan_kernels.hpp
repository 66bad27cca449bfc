// The kernels that calls need, for compiling them ahead.
#pragma once

#include <set>
#include <vector>

#include "src/core/plan.hpp"

namespace raddle::detail {

/// Collects each kernel once, in the order in which it is found.
class KernelSet {
 public:
  void add(const Kernel* kernel);
  /// Those that the plan launches.
  void add(const Plan& plan);
  /// Those too that the same call launches for a sample of the usual numbers of tokens.
  void add_for_usual_tokens(const Plan& plan);
  /// All that the same call may launch for any other number of tokens.
  void add_for_any_tokens(const Plan& plan);
  /// Likewise. The plans of repeated calls are gone through once.
  void add_for_any_tokens(const Plans& plans);

  [[nodiscard]] const std::vector<const Kernel*>& kernels() const { return kernels_; }
  [[nodiscard]] std::vector<KernelSource> sources() const;

 private:
  void add_alternatives(const Plan& plan);

  std::vector<const Kernel*> kernels_;
  std::set<const Kernel*> known_;
  std::set<Alternatives::key_type> listed_;
  std::set<std::shared_ptr<const Plan>> varied_;
};

}  // namespace raddle::detail
