#include "src/ops/layer/gemms.hpp"

#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/normalise.hpp"

namespace raddle::detail {
namespace {

/// A single matrix is shared by the whole batch.
Matrix in_batch(Matrix matrix, std::int64_t batch) {
  matrix.batch = batch;
  return matrix;
}

}  // namespace

QuantizedOutput take_quantized(PlanBuilder& plan, std::int64_t rows, std::int64_t k, Span across, Span along,
                               DType type, std::int64_t batch) {
  const PlacedMatrix values = plan.scratch(type, rows, k, batch);
  const PlacedMatrix scales = plan.scratch(DType::f32, blocks_along(along, k), blocks_along(across, rows), batch);
  return {across, along, values, scales.transposed()};
}

PlacedMatrix unstored(DType type, std::int64_t rows, std::int64_t columns) {
  return {{}, Matrix{type, rows, columns, 1, round_up<std::int64_t>(columns, 8), 1}.canonical()};
}

PlacedMatrix as_batch_of_rows(const PlacedMatrix& rows) {
  const Matrix& given = rows.matrix;
  return {rows.place,
          {given.dtype, 1, given.columns, given.rows, 0, given.column_stride, given.row_stride, given.base_aligned}};
}

bool can_fuse_gate(const PlanBuilder& plan, const Matrix& tokens, std::int64_t width,
                   const std::optional<PlacedMatrix>& kept) {
  return !plan.on_cpu() && plan.gpu().arch == 90 && size_of(tokens.dtype) == 2 && width > 0 && width % 8 == 0 &&
         tokens.columns > 0 && (!kept || rows_are_aligned(kept->matrix));
}

LayerGemm::LayerGemm(const PlacedMatrix& a, const PlacedMatrix& b, const PlacedMatrix& d, std::int64_t batch)
    : problem{in_batch(a.matrix, batch), in_batch(b.matrix, batch), in_batch(d.matrix, batch)} {
  places[Buffer::a] = a.place;
  places[Buffer::b] = b.place;
  places[Buffer::d] = d.place;
}

void LayerGemm::set_scales(Scaling scaling, const PlacedMatrix& a, const PlacedMatrix& b, int b_block) {
  problem.fp8.promotes = true;
  if (problem.k() == 0) return;
  const bool blocks = scaling == Scaling::block;
  problem.fp8.scaling = scaling;
  problem.fp8.a = {in_batch(a.matrix, problem.batch()), blocks ? 1 : 0};
  problem.fp8.b = {in_batch(b.matrix, problem.batch()).transposed(), blocks ? b_block : 0};
  places[Buffer::a_scales] = a.place;
  places[Buffer::b_scales] = b.place;
}

void LayerGemm::set_result(const PlacedMatrix& d) {
  problem.d = in_batch(d.matrix, problem.batch());
  places[Buffer::d] = d.place;
}

void LayerGemm::set_bias(const PlacedMatrix& rows) {
  problem.bias = as_batch_of_rows(rows).matrix;
  places[Buffer::bias] = rows.place;
}

void LayerGemm::add_to_result(Place one) {
  problem.c = problem.d;
  places[Buffer::c] = places[Buffer::d];
  places[Buffer::beta] = one;
}

void LayerGemm::add_product(const SecondFactors& factors) {
  problem.has_second_product = true;
  fusion.second = factors;
}

void LayerGemm::set_gate(const GateOperands& gate) {
  problem.gate = gate.config;
  fusion.gate = gate;
}

Assembly LayerPlanner::assemble(const Problem& problem) {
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

void LayerPlanner::check_forced_kernel() const {
  const std::string& pattern = plan_.preferences().kernel;
  if (pattern.empty() || has_forced_kernel_) return;
  refuse<Error::Kind::no_kernel>("kernel is '{}', but no product of the layer has such a kernel; for the first, {}",
                                 pattern, first_refusal_);
}

}  // namespace raddle::detail
