#include "kernels/loss_scale/host.hpp"

#include <fmt/format.h>

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/loss_scale/params.cuh"
#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

void scale_rows_on_cpu(const ScaleRowsParams& params, DType source, DType target, DType addend) {
  for (u32 row = 0; row < params.rows; ++row) {
    const auto factor =
        static_cast<float>(params.factors.data == nullptr ? 1 : read_element(params.factors, DType::f32, 0, row));
    const int addend_row = params.addends.data == nullptr ? -1 : params.addend_rows[row];
    if (params.source.data == params.target.data && factor == 1 && addend_row < 0) continue;
    for (u32 column = 0; column < params.columns; ++column) {
      double value = times_unless_zero(factor, static_cast<float>(read_element(params.source, source, row, column)));
      if (addend_row >= 0)
        value += params.addend_factors[row] * read_element(params.addends, addend, addend_row, column);
      write_element(params.target, target, row, column, value);
    }
  }
}

}  // namespace

const Kernel& scale_rows_kernel(DType source, DType target, DType addend, const Gpu& gpu) {
  return kernel_of(
      {.name = fmt::format("sm{}_loss_scale_{}_{}_{}", gpu.arch, name_of(source), name_of(target), name_of(addend)),
       .arch = gpu.arch,
       .resources = {.threads = kLayerThreads, .blocks_per_sm = kLayerBlocksPerSm},
       .header = "kernels/loss_scale/kernel.cuh",
       .body = fmt::format("scale_rows<DType::{}, DType::{}, DType::{}>(params)", name_of(source), name_of(target),
                           name_of(addend)),
       .params = "ScaleRowsParams"});
}

void add_scale_rows(PlanBuilder& plan, const ScaleRowsOperands& operands, std::string purpose) {
  const Matrix& result = operands.target.matrix;
  if (result.empty()) return;
  const DType source = operands.source.matrix.dtype;
  const DType target = result.dtype;
  const DType addend = operands.addends ? operands.addends->matrix.matrix.dtype : target;
  // Threads walk along rows, so a matrix that lies in columns is turned where its rows do not differ.
  const bool has_one_factor = !operands.factors || operands.factors->matrix.column_stride == 0;
  const bool turns = has_one_factor && !operands.addends && !result.runs_along_rows();
  const PlacedMatrix written = turns ? operands.target.transposed() : operands.target;

  LaunchBuilder<ScaleRowsParams> launch;
  ScaleRowsParams& params = launch.params;
  launch.bind(params.source, turns ? operands.source.transposed() : operands.source);
  launch.bind(params.target, written);
  params.rows = static_cast<u32>(written.matrix.rows);
  params.columns = static_cast<u32>(written.matrix.columns);
  if (operands.factors) launch.bind(params.factors, *operands.factors);
  if (operands.addends) {
    launch.bind(params.addends, operands.addends->matrix);
    launch.bind(params.addend_rows, operands.addends->rows);
    launch.bind(params.addend_factors, operands.addends->factors);
  }
  if (plan.on_cpu()) {
    return plan.add_loops(launch,
                          [=](const ScaleRowsParams& bound) { scale_rows_on_cpu(bound, source, target, addend); });
  }
  plan.add(launch, scale_rows_kernel(source, target, addend, plan.gpu()),
           written.matrix.rows * pieces_of_row(written.matrix.columns), std::move(purpose));
}

}  // namespace raddle::detail
