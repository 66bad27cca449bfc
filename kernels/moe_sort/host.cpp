#include "kernels/moe_sort/host.hpp"

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "src/core/elements.hpp"

namespace raddle::detail {
namespace {

/// Those of no expert here get one past the last.
int expert_of(const Integers& ids, const SortedPairs& sorted, int pair) {
  const double id = read_element(ids, pair / sorted.choices, pair % sorted.choices);
  return id >= 0 && id < sorted.experts ? static_cast<int>(id) : sorted.experts;
}

void sort_on_cpu(const SortParams& params) {
  const SortedPairs& sorted = params.sorted;
  std::vector<int> next(static_cast<std::size_t>(sorted.experts) + 1);
  for (int pair = 0; pair < sorted.pairs; ++pair) ++next[static_cast<std::size_t>(expert_of(params.ids, sorted, pair))];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  std::copy(next.begin() + 1, next.end(), sorted.ends);
  for (int pair = 0; pair < sorted.pairs; ++pair) {
    const int expert = expert_of(params.ids, sorted, pair);
    const int row = next[static_cast<std::size_t>(expert)]++;
    const double weight =
        read_element(params.weights.matrix, params.weights.type, pair / sorted.choices, pair % sorted.choices);
    sorted.row_of_pair[pair] = expert < sorted.experts ? row : -1;
    sorted.token_of_row[row] = expert < sorted.experts ? pair / sorted.choices : -1;
    sorted.weights[row] = static_cast<float>(weight);
    if (params.factors.matrix.data == nullptr) continue;
    write_element(params.factors.matrix, params.factors.type, row, 0, weight);
    write_element(params.factors.matrix, params.factors.type, row, 1, 1);
  }
}

}  // namespace

void bind_sorting(Bindings& launch, SortedPairs& field, const Sorting& sorting, Access access) {
  launch.bind(field.row_of_pair, sorting.row_of_pair, access);
  launch.bind(field.token_of_row, sorting.token_of_row, access);
  launch.bind(field.weights, sorting.weights, access);
  launch.bind(field.ends, sorting.ends, access);
  field.pairs = static_cast<int>(sorting.weights.matrix.columns);
  field.experts = static_cast<int>(sorting.ends.matrix.columns);
  field.choices = Divisor(std::max(static_cast<int>(sorting.choices), 1));
}

const Kernel& sort_kernel(const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_sort", gpu.arch),
                    .arch = gpu.arch,
                    .resources = {.threads = kSortThreads, .shared_bytes = kSortSharedBytes},
                    .header = "kernels/moe_sort/kernel.cuh",
                    .body = "Sort(params).run()",
                    .params = "SortParams"});
}

Sorting add_sort(PlanBuilder& plan, const PlacedMatrix& ids, const PlacedMatrix& weights, std::int64_t experts,
                 std::optional<DType> factors) {
  const std::int64_t pairs = ids.matrix.rows * ids.matrix.columns;
  const Sorting sorting{plan.scratch(DType::i32, 1, pairs),
                        plan.scratch(DType::i32, 1, pairs),
                        plan.scratch(DType::f32, 1, pairs),
                        plan.scratch(DType::i32, 1, experts),
                        factors ? plan.scratch(*factors, pairs, 2) : PlacedMatrix{},
                        ids.matrix.columns};
  LaunchBuilder<SortParams> launch;
  launch.bind(launch.params.ids, ids);
  launch.bind(launch.params.weights, weights);
  launch.bind(launch.params.factors, sorting.factors);
  bind_sorting(launch, launch.params.sorted, sorting, Access::read_write);
  if (plan.on_cpu()) {
    plan.add_loops(launch, sort_on_cpu);
  } else {
    plan.add(launch, sort_kernel(plan.gpu()), experts + 1, "sorts the pairs of token and choice by expert");
  }
  return sorting;
}

}  // namespace raddle::detail
