#include "kernels/moe_gate/host.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/gemm/names.hpp"
#include "kernels/lib/moe/pairs.cuh"
#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

struct Slopes {
  double value;
  double by_gate;
  double by_up;
};

Slopes gated(Gate kind, double g, double u, const GateParams& params) {
  const bool clamps = kind == Gate::clamped_swiglu || kind == Gate::limited_swiglu;
  const double limit = clamps ? params.limit : INFINITY;
  const bool gate_moves = !clamps || g <= limit;
  const bool up_moves = !clamps || std::abs(u) <= limit;
  g = std::min(g, limit);
  u = std::clamp(u, -limit, limit) + (kind == Gate::clamped_swiglu ? 1 : 0);

  double share = std::erfc(-g / std::numbers::sqrt2) / 2;
  double slope = std::exp(-g * g / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  if (kind != Gate::geglu) {
    const double linear = kind == Gate::clamped_swiglu ? params.alpha
                          : kind == Gate::geglu_tanh   ? 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi
                                                       : 1;
    const double cubic = kind == Gate::geglu_tanh ? linear * 0.044715 : 0;
    share = 1 / (1 + std::exp(-(linear + cubic * g * g) * g));
    slope = share * (1 - share) * (linear + 3 * cubic * g * g);
  }
  return {g * share * u, gate_moves ? (share + g * slope) * u : 0, up_moves ? g * share : 0};
}

void gate_on_cpu(const GateParams& params, const GateConfig& config, DType type) {
  const bool forward = config.role == GateConfig::Role::forward;
  const i64 blocks = ceil_div<i64>(params.width, kFeatureBlock);
  for (i64 row = 0; row < (params.end == nullptr ? params.rows : *params.end); ++row) {
    if (params.dots != nullptr) std::fill_n(params.dots + row * blocks, blocks, 0.0F);
    for (i64 feature = 0; feature < params.width; ++feature) {
      const i64 g = config.interleaved ? 2 * feature : feature;
      const i64 u = g + (config.interleaved ? 1 : params.width);
      const auto kept = [&](i64 column) {
        return forward ? read_element(params.input, type, row, column) : read_element(params.kept, type, row, column);
      };
      const Slopes result = gated(config.kind, kept(g), kept(u), params);
      const double weight = forward || params.weights == nullptr ? 1 : params.weights[row];
      write_element(params.hidden, type, row, feature, weight * result.value);
      if (forward) continue;
      const double unweighted = read_element(params.input, type, row, feature);
      write_element(params.gradient, type, row, g, weight * unweighted * result.by_gate);
      write_element(params.gradient, type, row, u, weight * unweighted * result.by_up);
      if (params.dots != nullptr)
        params.dots[row * blocks + feature / kFeatureBlock] += static_cast<float>(unweighted * result.value);
    }
  }
}

}  // namespace

void bind_gate(Bindings& launch, GateParams& field, const GateOperands& gate) {
  const bool forward = gate.config.role == GateConfig::Role::forward;
  if (gate.kept) launch.bind(field.kept, *gate.kept, forward ? Access::read_write : Access::read);
  launch.bind(field.hidden, gate.hidden);
  if (gate.hidden_scales) launch.bind(field.hidden_scales, *gate.hidden_scales);
  launch.bind(field.gradient, gate.gradient);
  launch.bind(field.dots, gate.dots);
  launch.bind(field.weights, gate.weights);
  launch.bind(field.end, gate.used_rows);
  launch.bind(field.alpha, gate.alpha);
  launch.bind(field.limit, gate.limit);
  field.rows = static_cast<u32>(gate.hidden.matrix.rows);
  field.width = static_cast<u32>(gate.width);
}

const Kernel& gate_kernel(const GateConfig& config, DType type, bool quantizes, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_gate{}_{}{}", gpu.arch, quantizes ? "_quantized" : "", name_of(type),
                                        gate_suffix(config)),
                    .arch = gpu.arch,
                    .resources = {.threads = kLayerThreads, .blocks_per_sm = kLayerBlocksPerSm},
                    .header = "kernels/moe_gate/kernel.cuh",
                    .body = fmt::format("gate_pass<kConfig, DType::{}, {}>(params)", name_of(type), quantizes),
                    .params = "GateParams",
                    .config = "GateConfig" + initialiser_of(config)});
}

void add_gate(PlanBuilder& plan, const PlacedMatrix& input, const GateOperands& gate) {
  const DType type = input.matrix.dtype;
  const GateConfig config = gate.config;
  LaunchBuilder<GateParams> launch;
  launch.bind(launch.params.input, input);
  bind_gate(launch, launch.params, gate);
  if (plan.on_cpu())
    return plan.add_loops(launch, [=](const GateParams& params) { gate_on_cpu(params, config, type); });
  plan.add(launch, gate_kernel(config, type, gate.hidden_scales.has_value(), plan.gpu()),
           input.matrix.rows * pieces_of_row(gate.width),
           config.role == GateConfig::Role::forward ? "applies the gate" : "applies the gate's derivative");
}

}  // namespace raddle::detail
