#include "src/core/plan_kernels.hpp"

#include "raddle/error.hpp"

namespace raddle::detail {
namespace {

/// For counts from 1 to `most`, which grow in steps of their own size over `part`.
std::vector<Plan> plans_for_other_tokens(const Plan& plan, std::int64_t most, std::int64_t part) {
  std::vector<Plan> plans;
  if (!plan.with_tokens) return plans;
  for (std::int64_t tokens = 1; tokens <= most; tokens += std::max<std::int64_t>(tokens / part, 1)) {
    try {
      plans.push_back(plan.with_tokens(tokens));
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::failed) throw;  // any other says that no such call can be made
    }
  }
  return plans;
}

}  // namespace

void KernelSet::add(const Kernel* kernel) {
  if (kernel != nullptr && known_.insert(kernel).second) kernels_.push_back(kernel);
}

void KernelSet::add(const Plan& plan) {
  for (const Launch& launch : plan.launches) add(launch.kernel);
}

std::vector<KernelSource> KernelSet::sources() const {
  std::vector<KernelSource> sources;
  sources.reserve(kernels_.size());
  for (const Kernel* kernel : kernels_) sources.push_back(kernel->source);
  return sources;
}

void KernelSet::add_alternatives(const Plan& plan) {
  for (const auto& [step, list] : plan.alternatives) {
    if (!listed_.insert(step).second) continue;
    for (const Kernel* kernel : list()) add(kernel);
  }
}

void KernelSet::add_for_usual_tokens(const Plan& plan) {
  add(plan);
  for (const Plan& other : plans_for_other_tokens(plan, 8192, 24)) add(other);
}

void KernelSet::add_for_any_tokens(const Plan& plan) {
  // An operation changes its steps at thresholds that lie far apart, so a few counts in each doubling meet them all.
  const std::vector<Plan> others = plans_for_other_tokens(plan, 1 << 18, 3);
  add(plan);
  for (const Plan& other : others) add(other);
  add_alternatives(plan);
  for (const Plan& other : others) add_alternatives(other);
}

void KernelSet::add_for_any_tokens(const Plans& plans) {
  for (const auto& plan : plans) {
    if (varied_.insert(plan).second) add_for_any_tokens(*plan);
  }
}

}  // namespace raddle::detail
