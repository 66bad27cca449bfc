#include "src/ops/moe/parts.hpp"

#include "kernels/moe_derivative/host.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

using Role = GateConfig::Role;

/// A single matrix is shared by the whole batch.
Matrix in_batch(Matrix matrix, std::int64_t batch) {
  matrix.batch = batch;
  return matrix;
}

/// [E,N] as [E,1,N].
PlacedMatrix as_batch_of_rows(const PlacedMatrix& rows) {
  const Matrix& given = rows.matrix;
  return {rows.place,
          {given.dtype, 1, given.columns, given.rows, 0, given.column_stride, given.row_stride, given.base_aligned}};
}

}  // namespace

LayerParts::LayerGemm LayerParts::gemm(Grouped form, const Factor& left, const PlacedMatrix& b,
                                       const PlacedMatrix& d) const {
  Matrix a = left.values.matrix;
  if (left.gathered) {
    if (a.rows == 1) a.row_stride = a.columns;  // any would do
    a.rows = layer_.pairs();
    a = a.canonical();
  }
  const std::int64_t count = layer_.count();
  LayerGemm result{{in_batch(form == Grouped::k_grouped ? a.transposed() : a, count), in_batch(b.matrix, count),
                    in_batch(d.matrix, count)},
                   {},
                   {}};
  result.problem.groups = groups(form);
  result.problem.gathers = left.gathered;
  if (left.gathered) result.fusion = {.tokens = left.values, .token_of_row = sorting_.token_of_row};
  result.places[Buffer::a] = left.values.place;
  result.places[Buffer::b] = b.place;
  result.places[Buffer::d] = d.place;
  result.places[Buffer::numbers] = sorting_.ends.place;
  return result;
}

void LayerParts::LayerGemm::set_scales(const PlacedMatrix& a, const PlacedMatrix& b, int b_block) {
  problem.fp8.promotes = true;
  if (problem.k() == 0) return;
  problem.fp8.scaling = Scaling::block;
  problem.fp8.a = {in_batch(a.matrix, problem.batch()), 1};
  problem.fp8.b = {in_batch(b.matrix, problem.batch()).transposed(), b_block};
  places[Buffer::a_scales] = a.place;
  places[Buffer::b_scales] = b.place;
}

void LayerParts::LayerGemm::set_gate(const GateOperands& gate) {
  problem.gate = gate.config;
  fusion.gate = gate;
}

Assembly LayerParts::assemble(const Problem& problem) {
  Preferences preferences = plan_.preferences();
  try {
    Assembly assembly = assemble_for(problem, plan_.gpu_or_null(), preferences);
    has_forced_kernel_ = true;
    return assembly;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::no_kernel || preferences.kernel.empty()) throw;
    const std::string_view message = error.what();
    if (first_refusal_.empty()) first_refusal_ = message.substr(message.find(": ") + 2);  // after the call's name
  }
  preferences.kernel.clear();
  return assemble_for(problem, plan_.gpu_or_null(), preferences);
}

void LayerParts::check_forced_kernel() const {
  const std::string& pattern = plan_.preferences().kernel;
  if (pattern.empty() || has_forced_kernel_) return;
  refuse<Error::Kind::no_kernel>("kernel is '{}', but no product of the layer has such a kernel; for the first, {}",
                                 pattern, first_refusal_);
}

void LayerParts::add(LayerGemm gemm) {
  const PlanBuilder::Scope scope(plan_);
  const Assembly assembly = assemble(gemm.problem);
  if (assembly.gemm && gemm.problem.grouped() == Grouped::m_grouped)
    gemm.fusion.tiles = table_of(tile_table(assembly), "tiles");
  lower_gemm(plan_, assembly, gemm.places, gemm.fusion);
}

LayerParts::LayerGemm LayerParts::product(const Factor& rows, const Weights& weights, const PlacedMatrix& result) {
  const Factor right = layer_.in_fp8 && !weights.scales ? quantized_weights(plan_, weights.values)
                                                        : Factor{weights.values, weights.scales};
  LayerGemm made = gemm(Grouped::m_grouped, rows, right.values, result);
  if (weights.bias) {
    made.problem.bias = as_batch_of_rows(*weights.bias).matrix;
    made.places[Buffer::bias] = weights.bias->place;
  }
  if (layer_.in_fp8) made.set_scales(rows.scales.value(), right.scales.value(), kScaleBlock);
  return made;
}

void LayerParts::multiply(const Factor& rows, const Weights& weights, const PlacedMatrix& result) {
  const PlanBuilder::Scope scope(plan_);
  add(product(rows, weights, result));
}

void LayerParts::weight_gradient(const Factor& left, const Factor& right, const PlacedMatrix& result) {
  // Only A can be gathered.
  LayerGemm made = right.gathered ? gemm(Grouped::k_grouped, right, left.values, result.transposed())
                                  : gemm(Grouped::k_grouped, left, right.values, result);
  if (layer_.in_fp8) {
    made.problem.groups.value().padded = true;
    made.set_scales(left.scales.value().transposed(), right.scales.value(), 1);
  }
  add(made);
}

void LayerParts::bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result) {
  add(gemm(Grouped::k_grouped, {sorting_.factors.columns(weighted ? 0 : 1, 1)}, rows, as_batch_of_rows(result)));
}

PlacedMatrix LayerParts::unstored(std::int64_t columns) const {
  return {{}, Matrix{layer_.type(), layer_.pairs(), columns, 1, round_up<std::int64_t>(columns, 8), 1}.canonical()};
}

GateOperands LayerParts::gate(Role role) const {
  return {.config = {role, layer_.gate, layer_.interleaved},
          .kept = layer_.find(LayerSlot::kept),
          .width = layer_.width(),
          .weights = sorting_.weights,
          .used_rows = sorting_.used_rows(),
          .alpha = {LayerSlot::alpha},
          .limit = {LayerSlot::limit}};
}

bool LayerParts::runs_tokens_along_m(const Problem& problem) {
  const std::optional<GemmLaunch> launch = assemble(problem).gemm;
  return launch && launch->kernel.tokens_along_m();
}

Factor LayerParts::activate() {
  const Forms hidden = take_forms(layer_.width(), {.plain = !quantizes_at_once(), .rows = true});
  const PlanBuilder::Scope scope(plan_);
  GateOperands operands = gate(Role::forward);
  operands.hidden = quantizes_at_once() ? hidden.rows.values : hidden.plain;
  if (quantizes_at_once()) operands.hidden_scales = hidden.rows.scales;
  LayerGemm first = product(
      sorted(layer_[LayerSlot::x], {.rows = true}).rows,
      {layer_[LayerSlot::gate_up], layer_.find(LayerSlot::gate_up_scales), layer_.find(LayerSlot::gate_up_bias)},
      unstored(2 * layer_.width()));
  if (fuses() || (quantizes_at_once() && has_whole_blocks() && runs_tokens_along_m(first.problem))) {
    first.set_gate(operands);
    add(first);
    return hidden.rows;
  }
  const std::optional<PlacedMatrix> kept = std::exchange(operands.kept, std::nullopt);
  const PlacedMatrix result = kept ? *kept : take_rows(2 * layer_.width());
  first.problem.d = in_batch(result.matrix, layer_.count());
  first.places[Buffer::d] = result.place;
  add(first);
  add_gate(plan_, result, operands);
  if (!quantizes_at_once()) quantize(hidden);
  return hidden.rows;
}

Forms LayerParts::take_derived(std::int64_t columns, WantedForms wanted) {
  wanted.plain = wanted.plain || !quantizes_at_once() || !has_whole_blocks();
  return take_forms(columns, wanted);
}

Derivative LayerParts::take_derivative(const Forms& gradient, bool wants_hidden) {
  const std::int64_t blocks = ceil_div<std::int64_t>(layer_.width(), kFeatureBlock);
  return {gradient,
          take_derived(layer_.width(), {.columns = wants_hidden}),
          {plan_.scratch(4 * layer_.pairs() * blocks), {DType::f32, layer_.pairs(), blocks, 1, blocks, 1}}};
}

void LayerParts::differentiate(const Factor& rows, const Derivative& derivative) {
  const PlanBuilder::Scope scope(plan_);
  const Weights down = Weights{layer_[LayerSlot::down], layer_.find(LayerSlot::down_scales)}.transposed();
  GateOperands operands = gate(Role::gradient);
  operands.hidden = derivative.hidden.plain;
  operands.gradient = derivative.gradient.plain;
  operands.dots = derivative.dots;
  if (fuses()) {
    LayerGemm fused = product(rows, down, unstored(layer_.width()));
    fused.set_gate(operands);
    return add(fused);
  }
  const PlacedMatrix result = take_rows(layer_.width());
  multiply(rows, down, result);
  if (quantizes_at_once() && has_whole_blocks()) {
    return add_quantized_derivative(plan_, result, operands,
                                    {derivative.gradient.quantized(), derivative.hidden.quantized()},
                                    table_of(block_table(groups(Grouped::m_grouped), layer_.pairs()), "blocks"));
  }
  add_gate(plan_, result, operands);
  quantize(derivative.gradient);
  quantize(derivative.hidden);
}

}  // namespace raddle::detail
