#include "kernels/loss_sums/host.hpp"

#include <fmt/format.h>

#include <numeric>

#include "kernels/loss_sums/params.cuh"

namespace raddle::detail {
namespace {

const Kernel& sum_kernel(const char* function, const char* params, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_loss_{}", gpu.arch, function),
                    .arch = gpu.arch,
                    .resources = {kSumThreads, kSumThreads / kWarpSize * int{sizeof(double)}},
                    .header = "kernels/loss_sums/kernel.cuh",
                    .body = fmt::format("{}(params)", function),
                    .params = params});
}

void read_targets_on_cpu(const TargetsParams& params) {
  const Strided<const void>& given = params.given.matrix;
  u32 count = 0;
  for (u32 token = 0; token < params.tokens; ++token) {
    const i64 index = token * given.column_stride;
    params.targets[token] = params.target_of(params.given.wide ? static_cast<const i64*>(given.data)[index]
                                                               : static_cast<const int*>(given.data)[index]);
    count += params.targets[token] != kIgnoredTarget ? 1 : 0;
  }
  const auto [address, number] = params.given_divisor;
  *params.divisor = params.counts ? static_cast<float>(count) : address != nullptr ? *address : number;
}

void total_on_cpu(const TotalParams& params) {
  *params.loss =
      static_cast<float>(std::accumulate(params.losses, params.losses + params.tokens, 0.0) / *params.divisor);
}

}  // namespace

const Kernel& targets_kernel(const Gpu& gpu) { return sum_kernel("read_targets", "TargetsParams", gpu); }
const Kernel& total_kernel(const Gpu& gpu) { return sum_kernel("total_loss", "TotalParams", gpu); }

Targets add_targets(PlanBuilder& plan, const PlacedMatrix& given, std::int64_t ignore_index, std::int64_t classes,
                    std::optional<Place> divisor) {
  const Targets targets{take_words(plan, DType::i32, given.matrix.columns), take_words(plan, DType::f32, 1)};
  LaunchBuilder<TargetsParams> launch;
  TargetsParams& params = launch.params;
  launch.bind(params.given, given);
  params.ignore_index = ignore_index;
  params.tokens = static_cast<u32>(given.matrix.columns);
  params.classes = static_cast<u32>(classes);
  params.counts = !divisor;
  launch.bind(params.given_divisor, divisor.value_or(Place{}));
  launch.bind(params.targets, targets.ids);
  launch.bind(params.divisor, targets.divisor);
  if (plan.on_cpu()) {
    plan.add_loops(launch, read_targets_on_cpu);
  } else {
    plan.add(launch, targets_kernel(plan.gpu()), 1, "checks and counts the targets");
  }
  return targets;
}

void add_total(PlanBuilder& plan, const PlacedMatrix& losses, const PlacedMatrix& divisor, const PlacedMatrix& loss) {
  LaunchBuilder<TotalParams> launch;
  launch.bind(launch.params.losses, losses);
  launch.params.tokens = static_cast<u32>(losses.matrix.columns);
  launch.bind(launch.params.divisor, divisor);
  launch.bind(launch.params.loss, loss);
  if (plan.on_cpu()) return plan.add_loops(launch, total_on_cpu);
  plan.add(launch, total_kernel(plan.gpu()), 1, "adds up the tokens' losses");
}

}  // namespace raddle::detail
