#pragma once

#include "kernels/group_table/params.cuh"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// How groups divide an axis. Of a list, each is a GEMM of its own.
struct Grouping {
  Grouped form = Grouped::m_grouped;
  Counting counting = Counting::sizes;
  int count = 0;
  Matrix numbers{};  // a column; of a list, its shapes
  Matrix addresses{};
  Matrix pitches{};
  bool reports = false;
  bool padded = false;
  bool skips_rest = false;   // rows of no group are left as they are
  bool keeps_empty = false;  // the epilogue would leave an empty group's D as it is
  bool transposed = false;   // the caller's groups divide columns, so its A and B have changed places

  /// Whether there may be rows before and after the groups, which must be written too.
  [[nodiscard]] bool covers_rest() const {
    return form == Grouped::m_grouped && counting != Counting::masked && !skips_rest;
  }

  friend bool operator==(const Grouping&, const Grouping&) = default;
};

/// A table in the workspace, which gives each tile of each group a ticket.
struct TileTable {
  Grouping groups;
  std::int64_t m = 0;  // the reader's extents, of which the groups divide one
  std::int64_t n = 0;
  std::int64_t k = 0;
  int tile_m = 0;  // of the reader's cluster
  int tile_n = 0;
  int raster_group = 1;
  int input_bytes = 0;  // of a list's elements
  int output_bytes = 0;
  std::int64_t padded_extent = 0;  // see TableParams

  [[nodiscard]] std::int64_t bytes() const;
};

/// A table with a ticket for each block of 128 rows, in groups that divide `extent`.
TileTable block_table(Grouping groups, std::int64_t extent);

/// What the table is made from.
struct GroupPlaces {
  Place numbers{};
  Place report{};
  Place addresses{};
  Place pitches{};
  Place beta{};
};

const Kernel& table_kernel(const Gpu& gpu);

struct PlacedTable {
  TileTable table;
  Place place;
};

/// Makes the table in scratch. `items` is what it numbers, in words.
PlacedTable add_table(PlanBuilder& plan, const TileTable& table, const GroupPlaces& from, const char* items);

/// For a kernel that reads it.
void bind_table(Bindings& launch, GroupTable& field, const PlacedTable& placed);

}  // namespace raddle::detail
