#include "kernels/loss_reference/host.hpp"

#include <fmt/format.h>

#include "kernels/loss_reference/params.cuh"

namespace raddle::detail {

const Kernel& reference_kernel(const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_loss_reference", gpu.arch),
                    .arch = gpu.arch,
                    .resources = {.threads = kReferenceThreads, .blocks_per_sm = 8},
                    .header = "kernels/loss_reference/kernel.cuh",
                    .body = "reference_logits(params)",
                    .params = "ReferenceParams"});
}

References add_references(PlanBuilder& plan, const ReferenceOperands& operands) {
  const std::int64_t tokens = operands.x.matrix.rows;
  const References made{take_words(plan, DType::f32, 2 * tokens), take_words(plan, DType::f32, tokens)};
  LaunchBuilder<ReferenceParams> launch;
  ReferenceParams& params = launch.params;
  launch.bind(params.x, operands.x);
  launch.bind(params.weight, operands.weight);
  if (operands.bias) launch.bind(params.bias, *operands.bias);
  launch.bind(params.targets, operands.targets);
  params.tokens = static_cast<u32>(tokens);
  params.columns = static_cast<u32>(operands.x.matrix.columns);
  params.settings = operands.settings;
  launch.bind(params.target_logits, made.target_logits);
  launch.bind(params.references, made.references);
  plan.add(launch, reference_kernel(plan.gpu()), ceil_div<std::int64_t>(tokens, kReferenceThreads / kWarpSize),
           "makes each target's own logit");
  return made;
}

}  // namespace raddle::detail
