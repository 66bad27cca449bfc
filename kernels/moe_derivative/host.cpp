#include "kernels/moe_derivative/host.hpp"

#include <fmt/format.h>

#include "kernels/gemm/names.hpp"
#include "raddle/grouped.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {

const Kernel& derivative_kernel(const DerivativeConfig& config, const Gpu& gpu) {
  const auto& [gate, gradient, hidden] = config;
  return kernel_of(
      {.name = fmt::format("sm{}{}_derivative_{}{}{}_hidden{}", gpu.arch, hidden.grouped ? "_grouped_rows" : "",
                           name_of(hidden.input), gate_suffix(gate), outputs_suffix(gradient), outputs_suffix(hidden)),
       .arch = gpu.arch,
       .resources = {kQuantizeThreads, kDerivativeSharedBytes, 2},
       .header = "kernels/moe_derivative/kernel.cuh",
       .body = "QuantizedDerivative<kConfig>(params).run()",
       .params = "DerivativeParams",
       .config =
           "DerivativeConfig" + initialiser(initialiser_of(gate), initialiser_of(gradient), initialiser_of(hidden))});
}

void add_quantized_derivative(PlanBuilder& plan, const PlacedMatrix& input, const GateOperands& gate,
                              const DerivativeOutputs& outputs, const std::optional<PlacedTable>& blocks) {
  LaunchBuilder<DerivativeParams> launch;
  DerivativeParams& params = launch.params;
  launch.bind(params.gate.input, input);
  bind_gate(launch, params.gate, gate);
  params.gate.rows = static_cast<u32>(input.matrix.rows);
  if (blocks) bind_table(launch, params.blocks, *blocks);
  const auto bind_all = [&](QuantizedParams* fields, const std::vector<QuantizedOutput>& list) {
    QuantizeConfig config{.input = input.matrix.dtype, .grouped = blocks.has_value()};
    for (std::size_t index = 0; index < list.size(); ++index) {
      bind_output(launch, fields[index], list[index]);
      (index == 0 ? config.first : config.second) = config_of(list[index]);
    }
    return config;
  };
  const DerivativeConfig config{gate.config, bind_all(params.gradient, outputs.gradient),
                                bind_all(&params.hidden, outputs.hidden)};
  const std::int64_t across = ceil_div<std::int64_t>(input.matrix.columns, kScaleBlock);
  const std::int64_t rows = blocks ? padded_extent(input.matrix.rows, blocks->table.groups.count) : input.matrix.rows;
  const std::int64_t tiles = across * ceil_div<std::int64_t>(rows, kScaleBlock);
  if (tiles > kMaxExtent) refuse("the activation takes {} tiles, but the limit is {}", tiles, kMaxExtent);
  params.tiles = static_cast<int>(tiles);
  params.tiles_across = Divisor(static_cast<int>(across));
  plan.add(launch, derivative_kernel(config, plan.gpu()), params.tiles, "applies the gate's derivative, and quantises");
}

}  // namespace raddle::detail
