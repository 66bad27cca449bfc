#include "kernels/moe_routing/host.hpp"

#include <fmt/format.h>

#include <numeric>

#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

void routing_gradient_on_cpu(const RoutingParams& params, DType type) {
  const SortedPairs& sorted = params.sorted;
  for (int pair = 0; pair < sorted.pairs; ++pair) {
    const int token = pair / sorted.choices;
    const i64 row = sorted.row_of_pair[pair];
    double sum = 0;
    if (row >= 0)
      sum =
          std::accumulate(params.dots + row * params.dots_per_row, params.dots + (row + 1) * params.dots_per_row, 0.0);
    const i64 expert = row < 0 ? 0 : static_cast<i64>(read_element(params.ids, token, pair % sorted.choices));
    for (i64 column = 0; row >= 0 && params.bias.matrix.data != nullptr && column < params.columns; ++column) {
      sum += read_element(params.out_gradient, type, token, column) *
             read_element(params.bias.matrix, params.bias.type, expert, column);
    }
    write_element(params.target.matrix, params.target.type, token, pair % sorted.choices, sum);
  }
}

}  // namespace

const Kernel& routing_kernel(DType type, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_routing_{}", gpu.arch, name_of(type)),
                    .arch = gpu.arch,
                    .resources = {.threads = kLayerThreads, .blocks_per_sm = kLayerBlocksPerSm},
                    .header = "kernels/moe_routing/kernel.cuh",
                    .body = fmt::format("routing_gradient<DType::{}>(params)", name_of(type)),
                    .params = "RoutingParams"});
}

void add_routing_gradient(PlanBuilder& plan, const RoutingOperands& operands, const Sorting& sorting) {
  const DType type = operands.out_gradient.matrix.dtype;
  LaunchBuilder<RoutingParams> launch;
  RoutingParams& params = launch.params;
  bind_sorting(launch, params.sorted, sorting, Access::read);
  launch.bind(params.ids, operands.ids);
  launch.bind(params.dots, operands.dots);
  params.dots_per_row = static_cast<int>(operands.dots.matrix.columns);
  launch.bind(params.out_gradient, operands.out_gradient);
  if (operands.bias) launch.bind(params.bias, *operands.bias);
  params.columns = static_cast<u32>(operands.out_gradient.matrix.columns);
  launch.bind(params.target, operands.target);
  if (plan.on_cpu()) {
    return plan.add_loops(launch, [type](const RoutingParams& bound) { routing_gradient_on_cpu(bound, type); });
  }
  plan.add(launch, routing_kernel(type, plan.gpu()), ceil_div(params.sorted.pairs, kLayerThreads / kWarpSize),
           "adds up the gradient of each routing weight");
}

}  // namespace raddle::detail
