#include "kernels/moe_rows/host.hpp"

#include <fmt/format.h>

#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

void combine_on_cpu(const CombineParams& params, DType type) {
  for (i64 row = 0; row < params.rows; ++row) {
    for (i64 column = 0; column < params.columns; ++column) {
      double sum = 0;
      for (i64 index = row * params.count; index < (row + 1) * params.count; ++index) {
        const int source = params.indices[index];
        if (source >= 0)
          sum += read_element(params.source, type, source, column) *
                 (params.weights != nullptr ? params.weights[source] : 1);
      }
      write_element(params.target, type, row, column, sum);
    }
  }
  if (params.kept.data == nullptr) return;
  for (i64 row = *params.kept_end; row < i64{params.rows} * params.count; ++row) {
    for (i64 column = 0; column < params.kept_columns; ++column) write_element(params.kept, type, row, column, 0);
  }
}

void scatter_on_cpu(const CombineParams& params, DType type) {
  for (i64 index = 0; index < i64{params.rows} * params.count; ++index) {
    if (params.indices[index] < 0) continue;
    for (i64 column = 0; column < params.columns; ++column) {
      write_element(params.target, type, params.indices[index], column,
                    read_element(params.source, type, index / params.count, column));
    }
  }
}

void bind_rows(LaunchBuilder<CombineParams>& launch, const PlacedMatrix& source, const PlacedMatrix& target,
               std::int64_t tokens, const Sorting& sorting) {
  CombineParams& params = launch.params;
  launch.bind(params.source, source);
  launch.bind(params.target, target);
  launch.bind(params.indices, sorting.row_of_pair);
  params.count = static_cast<int>(sorting.choices);
  params.rows = static_cast<u32>(tokens);
  params.columns = static_cast<u32>(target.matrix.columns);
}

const Kernel& row_kernel(const char* name, const char* header, DType input, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_{}_{}", gpu.arch, name, name_of(input)),
                    .arch = gpu.arch,
                    .resources = {.threads = kLayerThreads, .blocks_per_sm = kLayerBlocksPerSm},
                    .header = header,
                    .body = fmt::format("{}<DType::{}>(params)", name, name_of(input)),
                    .params = "CombineParams"});
}

}  // namespace

const Kernel& scatter_kernel(DType type, bool quantizes, const Gpu& gpu) {
  return row_kernel(quantizes ? "scatter_quantized" : "scatter", "kernels/moe_rows/scatter.cuh", type, gpu);
}

const Kernel& combine_kernel(DType type, const Gpu& gpu) {
  return row_kernel("combine", "kernels/moe_rows/combine.cuh", type, gpu);
}

void add_scatter(PlanBuilder& plan, const PlacedMatrix& tokens, const PlacedMatrix& rows, const Sorting& sorting,
                 const std::optional<PlacedMatrix>& scales) {
  const DType type = tokens.matrix.dtype;
  LaunchBuilder<CombineParams> launch;
  bind_rows(launch, tokens, rows, tokens.matrix.rows, sorting);
  if (plan.on_cpu())
    return plan.add_loops(launch, [type](const CombineParams& params) { scatter_on_cpu(params, type); });
  if (scales) launch.bind(launch.params.scales, *scales);
  plan.add(launch, scatter_kernel(type, scales.has_value(), plan.gpu()),
           tokens.matrix.rows * pieces_of_row(tokens.matrix.columns),
           fmt::format("{} each token to its experts' rows", scales ? "quantises and copies" : "copies"));
}

void add_combine(PlanBuilder& plan, const PlacedMatrix& rows, const PlacedMatrix& tokens, const Sorting& sorting,
                 bool weighted, const std::optional<PlacedMatrix>& kept) {
  const DType type = tokens.matrix.dtype;
  LaunchBuilder<CombineParams> launch;
  bind_rows(launch, rows, tokens, tokens.matrix.rows, sorting);
  if (weighted) launch.bind(launch.params.weights, sorting.weights);
  if (kept) {
    launch.bind(launch.params.kept, *kept);
    launch.bind(launch.params.kept_end, sorting.used_rows());
    launch.params.kept_columns = static_cast<u32>(kept->matrix.columns);
  }
  if (plan.on_cpu())
    return plan.add_loops(launch, [type](const CombineParams& params) { combine_on_cpu(params, type); });
  plan.add(launch, combine_kernel(type, plan.gpu()), tokens.matrix.rows * pieces_of_row(tokens.matrix.columns),
           "adds up the rows of each token");
}

}  // namespace raddle::detail
