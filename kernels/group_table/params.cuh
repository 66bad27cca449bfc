#pragma once

#include "kernels/lib/schedule/group_table.cuh"

namespace raddle::detail {

inline constexpr int kTableThreads = 256;
inline constexpr int kTableWarps = kTableThreads / kWarpSize;
inline constexpr int kMostSortedGroups = 1024;
inline constexpr int kTableSharedBytes = kTableWarps * 8 + kMostSortedGroups * 4;

/// How the numbers say where groups lie. The first three are Groups::Kind's.
enum class Counting : u8 { sizes, ends, borders, masked };

struct TableParams {
  GroupTable table;
  Integers numbers;  // of a list: its shapes
  Integers addresses;
  Integers pitches;
  int* report = nullptr;
  ScalarParam beta;
  int groups = 0;
  u32 cluster_tile_m = 0;
  u32 cluster_tile_n = 0;
  int input_bytes = 0;
  int output_bytes = 0;
  Grouped grouped = Grouped::none;
  Counting counting = Counting::sizes;
  bool keeps_empty = false;  // an empty group's D stays as it is, so it gets no tiles
  bool separate_c = false;
  bool covers_rest = false;  // the rows before and after the groups get tiles too
  u32 padded_extent = 0;  // if set, the table gives the groups' places once each is padded, and they must end by here
};

}  // namespace raddle::detail
