#pragma once

#include "kernels/lib/schedule/group_table.cuh"

namespace raddle::detail {

struct RepackConfig {
  DType type = DType::i8;  // any type of the elements' size
  bool transposes = false;
  bool whole_words = false;  // the target is written in aligned words of 16 bytes
  bool pads_groups = false;
  bool splits = false;  // an f32 matrix becomes a batch of its bf16 parts
};

inline constexpr int kRepackThreads = 256;
inline constexpr int kRepackWordsPerThread = 4;  // of 16 bytes

/// The side of a transposing repack's square tile.
constexpr int transpose_tile(DType type) { return size_of(type) == 1 ? 128 : size_of(type) == 8 ? 32 : 64; }

/// An axis that a copy's tiles do not span.
struct OuterAxis {
  Divisor extent;
  i64 source_stride = 0;
  i64 target_stride = 0;
};

inline constexpr int kMostOuterAxes = 6;

/// The source's rows are the lines along which it is read, and the target's those along which it is written.
struct RepackParams {
  Strided<const void> source;
  Strided<void> target;
  u32 rows = 0;  // of the source
  u32 columns = 0;
  int word_bits = 0;  // a plain repack's tile is 2^word_bits words wide
  int tiles = 0;
  Divisor tiles_across;
  Divisor tiles_down;
  int outer_count = 0;
  OuterAxis outer[kMostOuterAxes];
  GroupTable blocks;  // if the target pads groups: a ticket for each block
};

}  // namespace raddle::detail
