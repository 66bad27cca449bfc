#include "kernels/group_table/host.hpp"

#include <fmt/format.h>

namespace raddle::detail {
namespace {

/// The count of tickets that are taken comes first, then the entries, then a list's GEMMs.
constexpr std::int64_t kEntriesOffset = 128;

int entry_count(const Grouping& groups) { return groups.count + (groups.covers_rest() ? 3 : 1); }

std::int64_t list_offset(const Grouping& groups) {
  return kEntriesOffset + entry_count(groups) * std::int64_t{sizeof(GroupEntry)};
}

}  // namespace

std::int64_t TileTable::bytes() const {
  return list_offset(groups) +
         (groups.form == Grouped::pointer_array ? groups.count * std::int64_t{sizeof(ListEntry)} : 0);
}

TileTable block_table(Grouping groups, std::int64_t extent) {
  groups.form = Grouped::m_grouped;
  groups.skips_rest = true;
  groups.keeps_empty = false;
  return {.groups = groups, .m = 1, .n = extent, .tile_m = 1, .tile_n = kScaleBlock};
}

const Kernel& table_kernel(const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_table", gpu.arch),
                    .arch = gpu.arch,
                    .resources = {.threads = kTableThreads, .shared_bytes = kTableSharedBytes},
                    .header = "kernels/group_table/kernel.cuh",
                    .body = "Table(params).run()",
                    .params = "TableParams"});
}

void bind_table(Bindings& launch, GroupTable& field, const PlacedTable& placed) {
  const auto& [table, place] = placed;
  field = {.entry_count = entry_count(table.groups),
           .m = static_cast<u32>(table.m),
           .n = static_cast<u32>(table.n),
           .k = static_cast<u32>(table.k),
           .raster_group = table.raster_group};
  launch.bind(field.tickets_taken, {place, packed_row(DType::i8, table.bytes())});
  launch.point(field.entries, place + kEntriesOffset);
  launch.point(field.problems, place + list_offset(table.groups));
}

PlacedTable add_table(PlanBuilder& plan, const TileTable& table, const GroupPlaces& from, const char* items) {
  const PlacedTable placed{table, plan.scratch(table.bytes())};
  const Grouping& groups = table.groups;
  LaunchBuilder<TableParams> launch;
  TableParams& params = launch.params;
  bind_table(launch, params.table, placed);
  launch.bind(params.numbers, {from.numbers, groups.numbers});
  if (groups.reports) launch.bind(params.report, {from.report, packed_row(DType::i32, 1)});
  if (groups.form == Grouped::pointer_array) {
    launch.bind(params.addresses, {from.addresses, groups.addresses});
    launch.bind(params.pitches, {from.pitches, groups.pitches});
    launch.bind(params.beta, from.beta);
  }
  params.groups = groups.count;
  params.cluster_tile_m = static_cast<u32>(table.tile_m);
  params.cluster_tile_n = static_cast<u32>(table.tile_n);
  params.input_bytes = table.input_bytes;
  params.output_bytes = table.output_bytes;
  params.grouped = groups.form;
  params.counting = groups.counting;
  params.keeps_empty = groups.keeps_empty;
  params.separate_c = groups.addresses.columns == 4;
  params.covers_rest = groups.covers_rest();
  params.padded_extent = static_cast<u32>(table.padded_extent);
  plan.add(launch, table_kernel(plan.gpu()), 1,
           fmt::format("reads and clamps the groups, and numbers their {}", items));
  return placed;
}

}  // namespace raddle::detail
