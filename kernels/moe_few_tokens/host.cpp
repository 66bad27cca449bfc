#include "kernels/moe_few_tokens/host.hpp"

#include <fmt/format.h>

#include "kernels/gemm/names.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {

const Kernel& few_tokens_kernel(const FewTokensConfig& config, const Gpu& gpu) {
  const auto& [type, weights, gate] = config;
  return kernel_of({.name = fmt::format("sm{}_few_tokens_{}_{}{}", gpu.arch, name_of(type), name_of(weights),
                                        config.is_down() ? "_down" : gate_suffix(gate)),
                    .arch = gpu.arch,
                    .resources = {config.warps() * kWarpSize, config.shared_bytes(), config.is_down() ? 1 : 6},
                    .header = "kernels/moe_few_tokens/kernel.cuh",
                    .body = "FewTokens<kConfig>(params).run()",
                    .params = "FewTokensParams",
                    .config = "FewTokensConfig" + initialiser(type, weights, initialiser_of(gate))});
}

void add_few_tokens(PlanBuilder& plan, const FewTokensOperands& operands) {
  const Matrix& output = operands.output.matrix;
  const FewTokensConfig config{output.dtype, operands.weights.matrix.dtype, operands.gate};
  LaunchBuilder<FewTokensParams> launch;
  FewTokensParams& params = launch.params;
  launch.bind(params.input, operands.input);
  launch.bind(params.weights, operands.weights.transposed());
  if (operands.scales) launch.bind(params.scales, operands.scales->transposed());
  if (operands.bias) launch.bind(params.bias, *operands.bias);
  launch.bind(params.ids, operands.ids);
  launch.bind(params.routing_weights, operands.routing_weights);
  launch.bind(params.output, operands.output);
  if (operands.kept) launch.bind(params.gate.kept, *operands.kept);
  launch.bind(params.gate.alpha, operands.alpha);
  launch.bind(params.gate.limit, operands.limit);
  params.rows = static_cast<int>(output.rows);
  params.columns = static_cast<u32>(output.columns);
  params.k = static_cast<u32>(operands.input.matrix.columns);
  params.experts = static_cast<int>(operands.weights.matrix.batch);
  params.choices = Divisor(static_cast<int>(operands.ids.matrix.columns));
  params.slices = Divisor(ceil_div(static_cast<int>(params.k), kScaleBlock));
  params.tiles = Divisor(ceil_div(static_cast<int>(params.columns), config.outputs()));
  plan.add(launch, few_tokens_kernel(config, plan.gpu()), output.rows * params.tiles.value(),
           config.is_down() ? "applies each choice's down projection, and adds up each token's"
                            : "applies each choice's gate and up projection, and the gate");
}

}  // namespace raddle::detail
