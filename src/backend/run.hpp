// Hands a plan to the back end of its device.
#pragma once

#include "src/backend/dry_run.hpp"
#include "src/core/plan_cache.hpp"

namespace raddle::detail {

/// The GPU that a call on `device` with this `arch` and `stream` is planned for; null for the cpu back end.
const Gpu* gpu_for(Device device, int arch, Purpose purpose, void* stream = nullptr);

/// Checks the addresses, finds a workspace, and runs or queues the launches.
void run(const Plan& plan, Arguments& arguments, Device device, const Options& options);

/// A call whose shapes, types and options are valid.
template <class Op>
struct ValidCall {
  Op op;
  Arguments arguments;
  Device device;
};

template <class Op>
void run(ValidCall<Op>&& call, const Options& options) {
  if (DryRun* const dry = DryRun::current()) return dry->add(cached_plan(call.op, dry->gpu(), options));
  const Gpu* const gpu = gpu_for(call.device, options.arch, Purpose::run, options.stream);
  run(*cached_plan(call.op, gpu, options, &call.arguments), call.arguments, call.device, options);
}

/// What `run` would do. Of the addresses, only the alignment counts.
template <class Op>
std::shared_ptr<const Plan> plan_of(const ValidCall<Op>& call, const Options& options) {
  auto plan = cached_plan(call.op, gpu_for(call.device, options.arch, Purpose::plan, options.stream), options);
  check_addresses(plan->operands, call.arguments, Purpose::plan);
  return plan;
}

}  // namespace raddle::detail
