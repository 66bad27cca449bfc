#include "kernels/moe_sort/host.hpp"

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "src/core/elements.hpp"

namespace raddle::detail {
namespace {

/// Each block of the second launch reads the counts of every chunk.
constexpr std::int64_t kMostChunks = 128;
/// A block takes as long for more pairs as a second launch does.
constexpr std::int64_t kLongestLoneChunk = std::int64_t{2} * kSortThreads;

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

Sorting take_sorting(PlanBuilder& plan, const Matrix& ids, std::int64_t experts, std::optional<DType> factors) {
  const std::int64_t pairs = ids.rows * ids.columns;
  return {plan.scratch(DType::i32, 1, pairs),
          plan.scratch(DType::i32, 1, pairs),
          plan.scratch(DType::f32, 1, pairs),
          plan.scratch(DType::i32, 1, experts),
          factors ? plan.scratch(*factors, pairs, 2) : PlacedMatrix{},
          ids.columns};
}

void add_sort(PlanBuilder& plan, const PlacedMatrix& ids, const PlacedMatrix& weights, const Sorting& sorting,
              std::span<const PlacedTable> tables) {
  const std::int64_t pairs = ids.matrix.rows * ids.matrix.columns;
  const std::int64_t experts = sorting.ends.matrix.columns;
  const std::int64_t chunks =
      pairs <= kLongestLoneChunk ? 1 : std::min(ceil_div<std::int64_t>(pairs, kSortThreads), kMostChunks);
  const PlanBuilder::Scope scope(plan);
  const PlacedMatrix counts = plan.scratch(DType::i32, 1, chunks > 1 ? chunks * (experts + 1) : 0);
  const auto add = [&](bool only_counts, const char* purpose) {
    LaunchBuilder<SortParams> launch;
    SortParams& params = launch.params;
    launch.bind(params.ids, ids);
    launch.bind(params.weights, weights);
    launch.bind(params.factors, sorting.factors);
    bind_sorting(launch, params.sorted, sorting, Access::read_write);
    if (plan.on_cpu()) return plan.add_loops(launch, sort_on_cpu);
    launch.bind(params.counts, counts);
    for (std::size_t index = 0; index < tables.size(); ++index) {
      const TileTable& table = tables[index].table;
      SortTable& field = params.tables[index];
      bind_table(launch, field.table, tables[index]);
      field.tiles_across = static_cast<u32>(ceil_div<std::int64_t>(table.m, table.tile_m));
      field.tile_rows = Divisor(table.tile_n);
    }
    params.chunks = static_cast<int>(chunks);
    params.chunk_pairs = static_cast<u32>(round_up<std::int64_t>(ceil_div(pairs, chunks), kSortThreads));
    params.only_counts = only_counts;
    plan.add(launch, sort_kernel(plan.gpu()), chunks, purpose);
  };
  if (chunks > 1 && !plan.on_cpu()) add(true, "counts each expert's pairs of token and choice");
  add(false, "sorts the pairs of token and choice by expert");
}

}  // namespace raddle::detail
