#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail {

/// Shared memory starts with the stages. Their block scales and their barriers lie at these offsets.
struct PipelineConfig {
  int stages = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  int producer_threads = 1;  // that arrive when a stage is full
  int consumer_warps = 0;    // that read each stage
  int stage_bytes = 0;
  int scale_bytes = 0;  // of a stage
  int scale_offset = 0;
  int barrier_offset = 0;

  [[nodiscard]] constexpr int barrier_bytes() const { return (2 * stages + 2) * 8; }
};

}  // namespace raddle::detail
