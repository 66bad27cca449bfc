#include "kernels/loss_scatter/host.hpp"

#include <fmt/format.h>

#include <map>
#include <vector>

#include "kernels/loss_scatter/params.cuh"
#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

void deferred_entries_on_cpu(const DeferredParams& params, DType input, DType sum_type) {
  std::map<int, std::vector<u32>> tokens_of;
  for (u32 token = 0; token < params.tokens; ++token) {
    if (params.targets[token] >= 0 && params.entries[token] != 0) tokens_of[params.targets[token]].push_back(token);
  }
  for (const auto& [target, tokens] : tokens_of) {
    for (u32 column = 0; column < params.columns; ++column) {
      double sum = read_element(params.weight_gradient, sum_type, target, column);
      for (const u32 token : tokens) sum += params.entries[token] * read_element(params.x, input, token, column);
      write_element(params.weight_gradient, sum_type, target, column, sum);
    }
    if (params.bias_gradient == nullptr) continue;
    double sum = params.bias_gradient[target];
    for (const u32 token : tokens) sum += params.entries[token];
    params.bias_gradient[target] = static_cast<float>(sum);
  }
}

}  // namespace

const Kernel& deferred_entries_kernel(DType input, DType sum, const Gpu& gpu) {
  return kernel_of(
      {.name = fmt::format("sm{}_loss_scatter_{}_{}", gpu.arch, name_of(input), name_of(sum)),
       .arch = gpu.arch,
       .resources = {kLayerThreads, kDeferredSharedBytes, kLayerBlocksPerSm},
       .header = "kernels/loss_scatter/kernel.cuh",
       .body = fmt::format("DeferredEntries<DType::{}, DType::{}>::run(params)", name_of(input), name_of(sum)),
       .params = "DeferredParams"});
}

void add_deferred_entries(PlanBuilder& plan, const DeferredOperands& operands) {
  const DType input = operands.x.matrix.dtype;
  const DType sum = operands.weight_gradient ? operands.weight_gradient->matrix.dtype : DType::f32;
  LaunchBuilder<DeferredParams> launch;
  DeferredParams& params = launch.params;
  params.tokens = static_cast<u32>(operands.x.matrix.rows);
  launch.bind(params.targets, operands.targets);
  launch.bind(params.entries, operands.entries);
  if (operands.spans) launch.bind(params.spans, *operands.spans);
  if (operands.weight_gradient) {
    params.columns = static_cast<u32>(operands.x.matrix.columns);
    launch.bind(params.x, operands.x);
    launch.bind(params.weight_gradient, *operands.weight_gradient);
  }
  if (operands.bias_gradient) launch.bind(params.bias_gradient, *operands.bias_gradient);
  if (plan.on_cpu()) {
    return plan.add_loops(launch, [=](const DeferredParams& bound) { deferred_entries_on_cpu(bound, input, sum); });
  }
  plan.add(launch, deferred_entries_kernel(input, sum, plan.gpu()),
           i64{params.tokens} * pieces_of_row(max(params.columns, 1U)), "adds the targets' deferred entries");
}

}  // namespace raddle::detail
