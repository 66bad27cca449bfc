#include "src/ops/layer/packed.hpp"

#include "kernels/packed_expand/host.hpp"
#include "kernels/packed_order/host.hpp"

namespace raddle::detail {
namespace {

/// Whether the global scale waits for the epilogue, so that it rounds no weight. Without it, they must be in range.
bool scales_last(const PackedLayout& layout, DType type) {
  const bool fits_f16 = layout.scale_type == ScaleType::e4m3 && sections_of(layout).bits() == 4;
  return layout.has_global_scale && layout.columns > 0 && (type == DType::bf16 || (type == DType::f16 && fits_f16));
}

void scale_result(LayerGemm& gemm, const PlacedWeight& weight) {
  const PackedSections sections = sections_of(weight.layout);
  Problem& problem = gemm.problem;
  problem.fp8.scaling = Scaling::row;
  problem.fp8.a.matrix = Matrix{DType::f32, problem.m(), 1, problem.batch()};
  problem.fp8.b.matrix =
      Matrix{DType::f32, problem.n(), 1, problem.batch(), 1, 0, std::int64_t{sections.panels} * kPanelRows}.canonical();
  gemm.places[Buffer::a_scales] = weight.place + sections.ones();
  gemm.places[Buffer::b_scales] = weight.place + sections.global_scale(0, 0);
}

void order_tokens(PlanBuilder& plan, LayerGemm& gemm, const PlacedWeight& weight,
                  const std::optional<PlacedMatrix>& ends) {
  Problem& problem = gemm.problem;
  PlacedMatrix given{gemm.places[Buffer::a], problem.a};
  given.matrix.batch = 1;
  const PlacedMatrix ordered = plan.scratch(problem.a.dtype, problem.m(), problem.k());
  const std::optional<PlacedMatrix> gathered = std::exchange(gemm.fusion.tokens, std::nullopt);
  add_order(plan, {weight, gathered.value_or(given), ordered, ends,
                   gathered ? std::optional(gemm.fusion.token_of_row) : std::nullopt});
  problem.a = ordered.matrix;
  problem.a.batch = problem.batch();
  problem.gathers = false;
  gemm.places[Buffer::a] = ordered.place;
}

PlacedMatrix take_expanded(PlanBuilder& plan, const PackedLayout& layout, DType type) {
  return plan.scratch(type, layout.rows, layout.columns, layout.matrices);
}

}  // namespace

bool decodes_in_place(const PlanBuilder& plan, const PackedLayout& layout, DType type) {
  return !plan.on_cpu() && plan.gpu().arch == 90 && size_of(type) == 2 && layout.columns > 0 &&
         packing_of(layout).group != 0 && layout.has_global_scale == scales_last(layout, type);
}

PlacedMatrix expanded(PlanBuilder& plan, const PlacedWeight& weight, DType type,
                      const std::optional<PlacedMatrix>& ends) {
  const PlacedMatrix target = take_expanded(plan, weight.layout, type);
  add_expand(plan, {weight, target, ends});
  return target;
}

void multiply_by_packed(PlanBuilder& plan, LayerGemm& gemm, const PlacedWeight& weight,
                        const std::optional<PlacedMatrix>& ends) {
  Problem& problem = gemm.problem;
  const DType type = problem.a.dtype;
  if (problem.d.empty()) return;
  const bool is_scaled_last = scales_last(weight.layout, type);
  if (is_scaled_last) scale_result(gemm, weight);
  if (decodes_in_place(plan, weight.layout, type)) {
    if (weight.layout.has_order) order_tokens(plan, gemm, weight, ends);
    problem.packed = weight.layout;
    gemm.places[Buffer::b] = weight.place;
    return;
  }
  const PlacedMatrix target = take_expanded(plan, weight.layout, type);
  add_expand(plan, {weight, target, ends, is_scaled_last});
  problem.b = target.matrix.transposed();
  gemm.places[Buffer::b] = target.place;
}

}  // namespace raddle::detail
