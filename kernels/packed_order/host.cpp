#include "kernels/packed_order/host.hpp"

#include <fmt/format.h>

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/packed_order/params.cuh"

namespace raddle::detail {

const Kernel& order_kernel(const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_order_columns", gpu.arch),
                    .arch = gpu.arch,
                    .resources = {.threads = kLayerThreads, .blocks_per_sm = kLayerBlocksPerSm},
                    .header = "kernels/packed_order/kernel.cuh",
                    .body = "order_columns(params)",
                    .params = "OrderParams"});
}

void add_order(PlanBuilder& plan, const OrderOperands& operands) {
  const PackedSections sections = sections_of(operands.weight.layout);
  const Matrix& target = operands.target.matrix;
  const Matrix order{
      DType::i32, sections.matrices, sections.columns, 1, (sections.order(1, 0) - sections.order(0, 0)) / 4, 1};
  LaunchBuilder<OrderParams> launch;
  OrderParams& params = launch.params;
  launch.bind(params.source, operands.source);
  launch.bind(params.target, operands.target);
  launch.bind(params.order, {operands.weight.place + sections.order(0, 0), order});
  if (operands.ends) launch.bind(params.ends, *operands.ends);
  if (operands.source_of_row) launch.bind(params.source_of_row, *operands.source_of_row);
  params.matrices = sections.matrices;
  params.rows = static_cast<u32>(target.rows);
  params.columns = static_cast<u32>(target.columns);
  plan.add(launch, order_kernel(plan.gpu()), target.rows * pieces_of_row(target.columns),
           "puts the tokens' columns in the order of the weights' groups");
}

}  // namespace raddle::detail
