// The table that gives each tile of each group a ticket.
#pragma once

#include "kernels/lib/divisor.cuh"
#include "kernels/lib/strided.cuh"
#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

inline constexpr int kEndOfTable = -2;

/// A group's rows, or its part of K, and the ticket of its first cluster tile. Tickets number the cluster tiles of all
/// groups.
struct alignas(16) GroupEntry {
  u32 first_ticket = 0;
  int group = kEndOfTable;
  u32 begin = 0;
  u32 end = 0;
};

/// One GEMM of a list. Addresses and leading dimensions are of A, B, D and C.
struct alignas(16) ListEntry {
  Vector<u32, 4> shape;  // M, N, K
  Vector<u64, 2> addresses[2];
  Vector<i64, 2> pitches[2];
};

/// A cluster tile's extent along the table's M or N. Tokens count along the table's N, whichever way a kernel has them.
constexpr int table_tile(const TileConfig& config, Side side) {
  return (side == Side::a) != config.tokens_along_m() ? config.tile_m * config.cluster_m
                                                      : config.tile_n * config.cluster_n;
}

/// What the table kernel leaves in the workspace, for the kernel that multiplies.
struct GroupTable {
  u64* tickets_taken = nullptr;
  GroupEntry* entries = nullptr;  // in the order of their tickets; the last ends the table
  ListEntry* problems = nullptr;
  int entry_count = 0;
  u32 m = 0;  // the extents, of which the groups divide N or K
  u32 n = 0;
  u32 k = 0;
  int raster_group = 1;
};

}  // namespace raddle::detail
