// Each kernel's one argument. Strides count elements, and those of a matrix that the batch shares are 0.
#pragma once

#include "kernels/config.cuh"
#include "kernels/schedule/tile_schedule.cuh"

namespace raddle::detail {

template <class Void>
struct Strided {
  Void* data = nullptr;
  i64 row_stride = 0;
  i64 column_stride = 0;
  i64 batch_stride = 0;
};

struct ScalarParam {
  const float* address = nullptr;  // if null, `value` counts
  float value = 0;
};

struct EpilogueParams {
  Strided<void> d;
  Strided<const void> c;
  Strided<const void> bias;
  ScalarParam alpha;
  ScalarParam beta;
  u32 m = 0;
  u32 n = 0;
};

/// What all the kernels of a product share.
struct ProductParams {
  TileSchedule schedule;
  EpilogueParams epilogue;
  u64* counters = nullptr;  // of a serial reduction
  void* partials = nullptr;
};

/// Matrix `batch` of the product uses matrix `first + batch * step` of an operand's tensor map.
struct BatchIndex {
  int first = 0;
  int step = 0;
};

struct OperandHints {
  int prefetch_steps = 0;  // asked of L2 while the launch before this one drains
  bool read_once = false;
};

/// How a launch overlaps with its neighbours in the stream. None of this changes a result.
struct Hints {
  OperandHints a;
  OperandHints b;
  int release_steps = 0x7fffffff;  // the next launch may start this many steps before each block's last load
};

struct HopperParams {
  TensorMap a;
  TensorMap b;
  TensorMap d;  // only if D is aligned
  ProductParams product;
  BatchIndex a_batch;
  BatchIndex b_batch;
  Hints hints;
  int b_box_lines = 0;  // of a flexible kernel, which loads only what its widest tile needs
};

struct MultistageParams {
  Strided<const void> a;  // (m, k)
  Strided<const void> b;  // (n, k)
  u32 k = 0;
  ProductParams product;
};

struct ReduceParams {
  ProductParams product;
  KernelConfig producer;
  Divisor fragments_across;  // of a tile
  Divisor fragments_per_tile;
  Divisor tiles_per_patch;
};

/// The source's rows are the lines along which it is read.
struct RepackParams {
  Strided<const void> source;
  void* target = nullptr;
  i64 target_pitch = 0;
  i64 target_batch_stride = 0;
  u32 rows = 0;
  u32 columns = 0;
  int word_bits = 0;  // a plain repack's tile is 2^word_bits words wide
  int tiles = 0;
  Divisor tiles_across;
  Divisor tiles_down;
};

}  // namespace raddle::detail
