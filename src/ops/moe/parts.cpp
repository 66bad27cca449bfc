#include "src/ops/moe/parts.hpp"

#include "kernels/moe_rows/host.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/quantize/lower.hpp"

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

std::optional<DType> factors_for(const Layer& layer) {
  const bool sums_rows = layer.find(LayerSlot::gate_up_bias_gradient) || layer.find(LayerSlot::down_bias_gradient);
  return sums_rows ? std::optional(layer.type()) : std::nullopt;
}

}  // namespace

LayerParts::LayerParts(PlanBuilder& plan, const Layer& layer)
    : plan_(plan),
      layer_(layer),
      sorting_(add_sort(plan, layer[LayerSlot::ids], layer[LayerSlot::routing_weights], layer.count(),
                        factors_for(layer))) {}

Grouping LayerParts::groups(Grouped form) const {
  return {.form = form,
          .counting = Counting::ends,
          .count = static_cast<int>(layer_.count()),
          .numbers = sorting_.ends.matrix.transposed(),
          .skips_rest = form == Grouped::m_grouped};
}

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

LayerParts::Quantized LayerParts::quantized(const PlacedMatrix& x, int rows, bool divided) {
  const Matrix& source = x.matrix;
  const std::int64_t k = divided ? padded_extent(source.columns, layer_.count()) : source.columns;
  if (k > kMaxExtent) refuse("the choices take up to {} rows once they are padded, but the limit is {}", k, kMaxExtent);
  const PlacedMatrix data = plan_.scratch(DType::e4m3, source.rows, k, source.batch);
  const PlacedMatrix scales = plan_.scratch(DType::f32, ceil_div<std::int64_t>(k, kScaleBlock),
                                            ceil_div<std::int64_t>(source.rows, rows), source.batch);
  lower_quantize(plan_, {.source = x.transposed(),
                         .first = {Span::block, rows == 1 ? Span::one : Span::block, data.transposed(), scales},
                         .groups = divided ? std::optional(groups(Grouped::k_grouped)) : std::nullopt,
                         .numbers = sorting_.ends.place});
  return {data, scales.transposed()};
}

void LayerParts::multiply(const PlacedMatrix& rows, const Weights& weights, const PlacedMatrix& result) {
  if (!layer_.in_fp8) return add(gemm(Grouped::m_grouped, rows, weights.values, result, weights.bias));
  const PlanBuilder::Scope scope(plan_);
  const Quantized left = quantized(rows, 1, false);
  Weights right = weights;
  if (!right.scales) {
    const Quantized made = quantized(weights.values.transposed(), kScaleBlock, false);
    right = Weights{made.data, made.scales}.transposed();
  }
  LayerGemm scaled = gemm(Grouped::m_grouped, left.data, right.values, result, weights.bias);
  scaled.set_scales(left.scales, right.scales.value(), kScaleBlock);
  add(scaled);
}

void LayerParts::weight_gradient(const PlacedMatrix& left, const PlacedMatrix& right, const PlacedMatrix& result) {
  if (!layer_.in_fp8) return add(gemm(Grouped::k_grouped, left.transposed(), right, result));
  const PlanBuilder::Scope scope(plan_);
  const Quantized a = quantized(left.transposed(), 1, true);
  const Quantized b = quantized(right.transposed(), 1, true);
  LayerGemm scaled = gemm(Grouped::k_grouped, a.data, b.data.transposed(), result);
  scaled.problem.groups.value().padded = true;
  scaled.set_scales(a.scales, b.scales.transposed(), 1);
  add(scaled);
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

void LayerParts::activate(const PlacedMatrix& hidden) {
  const PlanBuilder::Scope scope(plan_);
  const PlacedMatrix x = layer_[LayerSlot::x];
  const Weights weights{layer_[LayerSlot::gate_up], layer_.find(LayerSlot::gate_up_scales),
                        layer_.find(LayerSlot::gate_up_bias)};
  Fusion fusion{gate(Role::forward, hidden), std::nullopt, sorting_.token_of_row};
  PlacedMatrix rows = x;
  if (fuses() && can_be_gathered(x.matrix) && layer_.width() <= kWidestGathering) {
    fusion.tokens = x;
    rows.matrix.rows = layer_.pairs();
    if (layer_.tokens() == 1) rows.matrix.row_stride = round_up<std::int64_t>(layer_.columns(), 8);  // any would do
    rows.matrix = rows.matrix.canonical();
  } else {
    rows = take_rows(layer_.columns());
    add_scatter(plan_, x, rows, sorting_);
  }
  if (fuses()) {
    // The gate takes the accumulators, so D has a shape and no memory.
    const Matrix d = Matrix{layer_.type(), layer_.pairs(), 2 * layer_.width(), 1, 2 * layer_.width(), 1}.canonical();
    return add(gemm(Grouped::m_grouped, rows, weights.values, {{}, d}, weights.bias), &fusion);
  }
  const std::optional<PlacedMatrix> kept = std::exchange(fusion.gate.kept, std::nullopt);
  const PlacedMatrix product = kept ? *kept : take_rows(2 * layer_.width());
  multiply(rows, weights, product);
  add_gate(plan_, product, fusion.gate);
}

GateOperands LayerParts::differentiate(const PlacedMatrix& rows) {
  const std::int64_t blocks = ceil_div<std::int64_t>(layer_.width(), kFeatureBlock);
  Fusion fusion{gate(Role::gradient, take_rows(layer_.width())), std::nullopt, sorting_.token_of_row};
  GateOperands& result = fusion.gate;
  result.gradient = take_rows(2 * layer_.width());
  result.dots = {plan_.scratch(4 * layer_.pairs() * blocks), {DType::f32, layer_.pairs(), blocks, 1, blocks, 1}};

  const Weights down = Weights{layer_[LayerSlot::down], layer_.find(LayerSlot::down_scales)}.transposed();
  if (fuses()) {
    add(gemm(Grouped::m_grouped, rows, down.values, {{}, result.hidden.matrix}), &fusion);
  } else {
    const PlanBuilder::Scope scope(plan_);
    const PlacedMatrix product = take_rows(layer_.width());
    multiply(rows, down, product);
    add_gate(plan_, product, result);
  }
  return result;
}

}  // namespace raddle::detail
