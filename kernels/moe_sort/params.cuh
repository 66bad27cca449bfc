#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

inline constexpr int kSortThreads = 512;
inline constexpr int kSortWarps = kSortThreads / kWarpSize;
inline constexpr int kSortSharedBytes = (kSortThreads + 1) * kSortWarps * 4;
/// The pairs that a block's loads have in flight.
inline constexpr int kSortInFlight = 8 * kSortThreads;

struct SortParams {
  Integers ids;
  Reals<const void> weights;
  SortedPairs sorted;
  Reals<void> factors;    // if set: each row's weight, and a 1
  int* counts = nullptr;  // if there are several chunks: each one's pairs of each expert, and then of none
  int chunks = 1;
  u32 chunk_pairs = 0;
  bool only_counts = false;
};

}  // namespace raddle::detail
