#include "src/plan/grouped.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/geometry.cuh"
#include "src/plan/assemble.hpp"
#include "src/plan/cost.hpp"
#include "src/plan/traffic.hpp"

namespace raddle::detail {
namespace {

constexpr int kRasterGroup = 8;
/// Up to this many tokens a group, each weight is read once, and is not worth keeping in L2.
constexpr double kMostStreamingTokens = 32;

/// The most that any numbers can give.
double most_patches(const Grouping& groups, const Grid& grid) {
  if (groups.form == Grouped::list) return grid.max_workers;
  if (groups.form == Grouped::depth || groups.counting == Counting::masked) {
    return real(grid.patches_m) * real(grid.patches_n) * groups.count;
  }
  return real(grid.patches_m) * real(grid.patches_n + std::min<std::int64_t>(groups.count + 1, grid.columns));
}

GroupLoad expected_load(const Grouping& groups, const Product& product) {
  constexpr double kTypicalSide = 1024;
  if (groups.form == Grouped::list) return {real(groups.count), kTypicalSide, kTypicalSide, kTypicalSide};
  const double count = std::max(groups.count, 1);
  if (groups.form == Grouped::depth) return {count, real(product.m()), real(product.n()), real(product.k()) / count};
  // A mask's capacity has room to spare.
  const double tokens = real(product.n()) * (groups.counting == Counting::masked ? count / 2 : 1);
  const double busy = count * (1 - std::exp(-tokens / count));
  return {busy, real(product.m()), tokens / busy, real(product.k())};
}

}  // namespace

const char* broken_group_rule(const Problem& problem, const Product& product, const KernelConfig& kernel,
                              const Preferences& preferences, const Gpu& gpu) {
  const Schedule& forced = preferences.schedule;
  if (forced.split > Split::none || forced.slices > 1) return "grouped products do not split K";
  if (forced.raster != Raster::automatic) return "grouped products have one raster order";
  const Grid grid = grid_of(product, kernel, gpu, preferences.sm_limit);
  if (grid.max_workers == 0) return "its cluster has more blocks than sm_limit allows";
  const bool countable = most_patches(problem.groups.value(), grid) <= std::numeric_limits<int>::max();
  return countable ? nullptr : "a product has at most 2^31 - 1 tiles";
}

Candidate grouped_candidate(const Problem& problem, const Product& product, const KernelConfig& kernel,
                            const Preferences& preferences, const Gpu& gpu) {
  const Grid grid = grid_of(product, kernel, gpu, preferences.sm_limit);
  const int group = preferences.schedule.raster_group > 0 ? preferences.schedule.raster_group : kRasterGroup;
  return {kernel,
          {Split::none, 1, Raster::automatic, group},
          estimate_grouped(expected_load(problem.groups.value(), product), kernel, grid, gpu)};
}

KernelConfig table_kernel(const Gpu& gpu) { return {.family = Family::table, .arch = gpu.arch}; }

TableLayout table_layout(const Grouping& groups) {
  TableLayout layout{.entry_count = groups.count + (groups.framed() ? 3 : 1), .entries = 128};
  layout.products = layout.entries + layout.entry_count * std::int64_t{sizeof(GroupEntry)};
  layout.bytes = layout.products + (groups.form == Grouped::list ? groups.count * std::int64_t{sizeof(ListEntry)} : 0);
  return layout;
}

TableParams table_params(const Grouping& groups, const void* numbers, std::byte* memory) {
  const TableLayout layout = table_layout(groups);
  TableParams params;
  params.table = {reinterpret_cast<u64*>(memory), reinterpret_cast<GroupEntry*>(memory + layout.entries),
                  reinterpret_cast<ListEntry*>(memory + layout.products), layout.entry_count};
  params.numbers = integers_of(numbers, groups.numbers);
  params.groups = groups.count;
  params.grouped = groups.form;
  params.counting = groups.counting;
  params.framed = groups.framed();
  return params;
}

TableParams block_table_params(Grouping groups, std::int64_t extent, const void* numbers, std::byte* memory) {
  groups.form = Grouped::depth;  // no frame
  TableParams params = table_params(groups, numbers, memory);
  params.grouped = Grouped::rows;
  params.table.m = params.patch_m = 1;
  params.table.n = static_cast<u32>(extent);
  params.patch_n = kScaleBlock;
  return params;
}

void assemble_grouped(StepList& list) {
  const Grouping& groups = list.problem.groups.value();
  if (!list.choice && !groups.reports) return;
  const Gpu& gpu = *list.gpu;
  const KernelConfig kernel =
      list.choice ? list.choice->kernel
                  : KernelConfig{.swap_ab = groups.form == Grouped::rows, .tile_m = 64, .tile_n = 64, .tile_k = 64};
  const Product product = normalise(list.problem, kernel.swap_ab);
  const Grid grid = grid_of(product, kernel, gpu, list.preferences.sm_limit);
  const Region table{list.choice ? product.repack_bytes : 0, table_layout(groups).bytes};
  list.workspace_bytes = static_cast<std::size_t>(table.offset + table.bytes);

  if (list.choice && product.a.pads_groups) {
    const Region blocks{table.offset + table.bytes, table.bytes};
    list.workspace_bytes += static_cast<std::size_t>(blocks.bytes);
    Step step = looping_step(table_kernel(gpu), 1, grid.sm_limit, gpu);
    step.producer.family = Family::repack;
    step.table = blocks;
    list.steps.push_back(step);
    add_repacks(list, product, grid);
    for (Step& each : list.steps) each.table = blocks;
  } else if (list.choice) {
    add_repacks(list, product, grid);
  }
  list.steps.push_back({.kernel = table_kernel(gpu),
                        .launch = launch_of(table_kernel(gpu), 1, 1, grid),
                        .d = product.d,
                        .producer = kernel,
                        .table = table});
  if (!list.choice) return;

  const auto workers = static_cast<std::int64_t>(std::min<double>(grid.max_workers, most_patches(groups, grid)));
  Step multiply{.kernel = kernel,
                .launch = launch_of(kernel, workers * grid.members, grid.members, grid),
                .a = product.a.operand,
                .b = product.b.operand,
                .c = product.c,
                .bias = product.bias,
                .d = product.d,
                .table = table,
                .a_scales = product.a_scales,
                .b_scales = product.b_scales,
                .extras = product.extras};
  multiply.hints.a.read_once = groups.form == Grouped::rows && expected_load(groups, product).n <= kMostStreamingTokens;
  list.steps.push_back(multiply);
}

}  // namespace raddle::detail
