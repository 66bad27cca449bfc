#include "src/ops/moe/parts.hpp"

#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/normalise.hpp"

namespace raddle::detail {
namespace {

using Role = GateConfig::Role;

/// A GEMM that gathers is slower than one that multicasts its tokens. Past this width, a copy of them costs less.
constexpr std::int64_t kWidestGathering = 4096;

/// See GatherLoader.
bool can_be_gathered(const Matrix& x) { return rows_are_whole_words(x) && (x.rows - 1) * x.row_stride < 8LL << 32; }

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

LayerParts::LayerGemm LayerParts::gemm(Grouped form, const PlacedMatrix& a, const PlacedMatrix& b,
                                       const PlacedMatrix& d, const std::optional<PlacedMatrix>& bias) const {
  const std::int64_t count = layer_.count();
  LayerGemm result{{in_batch(a.matrix, count), in_batch(b.matrix, count), in_batch(d.matrix, count)}, {}};
  result.problem.groups = groups(form);
  result.places[Buffer::a] = a.place;
  result.places[Buffer::b] = b.place;
  result.places[Buffer::d] = d.place;
  result.places[Buffer::numbers] = sorting_.ends.place;
  if (bias) {
    result.problem.bias = as_batch_of_rows(*bias).matrix;
    result.places[Buffer::bias] = bias->place;
  }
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

void LayerParts::add(LayerGemm gemm, const Fusion* fusion) {
  if (fusion != nullptr) {
    gemm.problem.gate = fusion->gate.config;
    gemm.problem.gathers = fusion->tokens.has_value();
  }
  const Gpu* const gpu = plan_.gpu_or_null();
  Preferences preferences = plan_.preferences();
  std::optional<Assembly> assembly;
  try {
    assembly = assemble_for(gemm.problem, gpu, preferences);
    has_forced_kernel_ = true;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::no_kernel || preferences.kernel.empty()) throw;
    preferences.kernel.clear();
    assembly = assemble_for(gemm.problem, gpu, preferences);
  }
  lower_gemm(plan_, *assembly, gemm.places, fusion);
}

void LayerParts::multiply(const Factor& rows, const Weights& weights, const PlacedMatrix& result) {
  const PlanBuilder::Scope scope(plan_);
  const Factor right = layer_.in_fp8 && !weights.scales ? quantized_weights(plan_, weights.values)
                                                        : Factor{weights.values, weights.scales};
  LayerGemm product = gemm(Grouped::m_grouped, rows.values, right.values, result, weights.bias);
  if (layer_.in_fp8) product.set_scales(rows.scales.value(), right.scales.value(), kScaleBlock);
  add(product);
}

void LayerParts::weight_gradient(const Factor& left, const Factor& right, const PlacedMatrix& result) {
  LayerGemm product = gemm(Grouped::k_grouped, left.values.transposed(), right.values, result);
  if (layer_.in_fp8) {
    product.problem.groups.value().padded = true;
    product.set_scales(left.scales.value().transposed(), right.scales.value(), 1);
  }
  add(product);
}

void LayerParts::bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result) {
  const Matrix& both = sorting_.factors.matrix;
  const PlacedMatrix factors{sorting_.factors.place + (weighted ? 0 : size_of(both.dtype)),
                             Matrix{both.dtype, 1, both.rows, 1, 0, both.row_stride, 0, weighted}.canonical()};
  add(gemm(Grouped::k_grouped, factors, rows, as_batch_of_rows(result)));
}

bool LayerParts::fuses() const {
  const std::optional<PlacedMatrix> kept = layer_.find(LayerSlot::kept);
  return !plan_.on_cpu() && plan_.gpu().arch == 90 && !layer_.in_fp8 && size_of(layer_.type()) == 2 &&
         layer_.width() % 8 == 0 && layer_.columns() > 0 && (!kept || rows_are_aligned(kept->matrix));
}

GateOperands LayerParts::gate(Role role, const PlacedMatrix& hidden) const {
  return {.config = {role, layer_.gate, layer_.interleaved},
          .kept = layer_.find(LayerSlot::kept),
          .hidden = hidden,
          .weights = sorting_.weights,
          .used_rows = sorting_.used_rows(),
          .alpha = {LayerSlot::alpha},
          .limit = {LayerSlot::limit}};
}

Factor LayerParts::activate() {
  const Factor hidden = quantizes_at_once() ? take_quantized_rows(layer_.width()) : Factor{take_rows(layer_.width())};
  activate_into(hidden);
  return hidden.scales ? hidden : forms(hidden.values, {.rows = true}).rows;
}

void LayerParts::activate_into(const Factor& hidden) {
  const PlanBuilder::Scope scope(plan_);
  const PlacedMatrix x = layer_[LayerSlot::x];
  const Weights weights{layer_[LayerSlot::gate_up], layer_.find(LayerSlot::gate_up_scales),
                        layer_.find(LayerSlot::gate_up_bias)};
  Fusion fusion{gate(Role::forward, hidden.values), std::nullopt, sorting_.token_of_row};
  fusion.gate.hidden_scales = hidden.scales;
  Factor rows{x};
  if (fuses() && can_be_gathered(x.matrix) && layer_.width() <= kWidestGathering) {
    fusion.tokens = x;
    Matrix& gathered = rows.values.matrix;
    gathered.rows = layer_.pairs();
    if (layer_.tokens() == 1) gathered.row_stride = round_up<std::int64_t>(layer_.columns(), 8);  // any would do
    gathered = gathered.canonical();
  } else {
    rows = sorted(x, {.rows = true}).rows;
  }
  if (fuses()) {
    // The gate takes the accumulators, so D has a shape and no memory.
    const Matrix d = Matrix{layer_.type(), layer_.pairs(), 2 * layer_.width(), 1, 2 * layer_.width(), 1}.canonical();
    return add(gemm(Grouped::m_grouped, rows.values, weights.values, {{}, d}, weights.bias), &fusion);
  }
  const std::optional<PlacedMatrix> kept = std::exchange(fusion.gate.kept, std::nullopt);
  const PlacedMatrix product = kept ? *kept : take_rows(2 * layer_.width());
  multiply(rows, weights, product);
  add_gate(plan_, product, fusion.gate);
}

GateOperands LayerParts::take_derivative(const PlacedMatrix& gradient) {
  const std::int64_t blocks = ceil_div<std::int64_t>(layer_.width(), kFeatureBlock);
  GateOperands result = gate(Role::gradient, take_rows(layer_.width()));
  result.gradient = gradient;
  result.dots = {plan_.scratch(4 * layer_.pairs() * blocks), {DType::f32, layer_.pairs(), blocks, 1, blocks, 1}};
  return result;
}

void LayerParts::differentiate(const Factor& rows, const GateOperands& derivative) {
  const Weights down = Weights{layer_[LayerSlot::down], layer_.find(LayerSlot::down_scales)}.transposed();
  if (fuses()) {
    const Fusion fusion{derivative, std::nullopt, sorting_.token_of_row};
    return add(gemm(Grouped::m_grouped, rows.values, down.values, {{}, derivative.hidden.matrix}), &fusion);
  }
  const PlanBuilder::Scope scope(plan_);
  const PlacedMatrix product = take_rows(layer_.width());
  multiply(rows, down, product);
  add_gate(plan_, product, derivative);
}

}  // namespace raddle::detail
