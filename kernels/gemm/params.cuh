#pragma once

#include "kernels/gemm/config.cuh"
#include "kernels/lib/epilogue/params.cuh"
#include "kernels/lib/schedule/group_table.cuh"
#include "kernels/lib/schedule/tile_schedule.cuh"

namespace raddle::detail {

/// What all the kernels of a GEMM share.
struct GemmParams {
  TileSchedule schedule;
  EpilogueParams epilogue;
  u64* counters = nullptr;  // of a serial reduction
  void* partials = nullptr;
  u64 counter_key = 0;  // see CounterCode
  GroupTable groups;
};

/// Only a serial reduction ends in the kernel's own epilogue, where a gate is.
constexpr bool suits_epilogue(const TileSchedule& tiles, const KernelConfig& kernel) {
  return tiles.shares == 0 ||
         (kernel.can_split() && (!kernel.epilogue.gated() || tiles.reduction == Reduction::serial));
}

struct OperandHints {
  int prefetch_k_blocks = 0;  // asked of L2 while the launch before this one drains
  bool read_once = false;
  bool stays = false;  // every lap of the pipeline would put the same k-blocks of it into the same stages
};

/// How a launch spares memory traffic, and overlaps with its neighbours in the stream.
struct Hints {
  OperandHints a;
  OperandHints b;
  int release_k_blocks = 0x7fffffff;  // the next launch may start this many k-blocks before each block's last load
  u32 paced_periods = 0;              // see Pacer
};

struct MultistageParams {
  Strided<const void> a;  // (m, k)
  Strided<const void> b;  // (n, k)
  u32 k = 0;
  GemmParams gemm;
};

}  // namespace raddle::detail
