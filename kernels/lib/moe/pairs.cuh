// What the small kernels of an experts layer share.
#pragma once

#include "kernels/lib/divisor.cuh"

namespace raddle::detail {

inline constexpr int kLayerThreads = 128;
inline constexpr int kLayerBlocksPerSm = 4;
/// The columns that a block takes at once, eight for each thread.
inline constexpr int kCombineColumns = kLayerThreads * 8;

template <class Integer>
constexpr Integer pieces_of_row(Integer columns) {
  return ceil_div<Integer>(columns, kCombineColumns);
}

/// A layer's pairs of token and choice, and the rows that they get once they are sorted by expert.
struct SortedPairs {
  int* row_of_pair = nullptr;   // negative if the pair has no expert here
  int* token_of_row = nullptr;  // likewise
  float* weights = nullptr;     // of each row
  int* ends = nullptr;          // of each expert's rows
  int pairs = 0;
  int experts = 0;
  Divisor choices;  // of each token
};

}  // namespace raddle::detail
