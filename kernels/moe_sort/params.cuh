#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/lib/schedule/group_table.cuh"

namespace raddle::detail {

inline constexpr int kSortThreads = 512;
inline constexpr int kSortWarps = kSortThreads / kWarpSize;
inline constexpr int kSortTables = 3;
inline constexpr int kSortSharedBytes = (kSortThreads + 1 + kSortTables) * kSortWarps * 4;

/// A table of the experts' tiles. The sort knows their rows, so it spares the table kernel's launch.
struct SortTable {
  GroupTable table;      // which has no entries if there is none
  u32 tiles_across = 0;  // for each tile of rows
  Divisor tile_rows;
};

struct SortParams {
  Integers ids;
  Reals<const void> weights;
  SortedPairs sorted;
  Reals<void> factors;    // if set: each row's weight, and a 1
  int* counts = nullptr;  // if there are several chunks: each one's pairs of each expert, and then of none
  SortTable tables[kSortTables];
  int chunks = 1;
  u32 chunk_pairs = 0;
  bool only_counts = false;
};

}  // namespace raddle::detail
