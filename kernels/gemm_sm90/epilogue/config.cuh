// The epilogue's config, arguments and budget. The counts of registers were found by `raddle kernels --check`.
#pragma once

#include "kernels/gemm/params.cuh"

namespace raddle::detail {

inline constexpr int kSinkBytes = 8;  // see prefetch_vector()

struct StoreParams {
  TensorMap d;  // only if TMA stores it
  int d_batch_step = 0;
  GateParams gate;
  ExponentialParams exponentials;
};

/// A consumer stores its part of a tile in subtiles of 64 rows, as many in a store stage as its buffer takes. The last
/// `deferred_stages` wait in registers, already rounded, until the next tile's WGMMAs are under way.
struct StoreConfig : ElementwiseConfig {
  int row_blocks = 0;
  int tile_n = 0;
  int subtiles_per_stage = 0;  // 0 if the stages leave no room for one
  int deferred_stages = 0;
  int registers = 0;  // that a thread has beside its accumulators
  int offset = 0;     // of the consumers' buffers in shared memory, which is where the stages end
  int sink_offset = 0;

  [[nodiscard]] constexpr bool uses_tma() const { return d_aligned && !gated(); }
  /// The widest subtile of at most 8 KB that divides the tile. A row-major subtile is a single slab.
  [[nodiscard]] constexpr int subtile_columns() const {
    int columns = 128 / size_of(d_type);
    while (tile_n % columns != 0) columns = d_column_major ? columns - 8 : columns / 2;
    return columns;
  }
  [[nodiscard]] constexpr TileShape subtile() const {
    return tile_shape(kWgmmaRows, subtile_columns(), !d_column_major, d_type);
  }
  [[nodiscard]] constexpr int subtiles() const { return row_blocks * tile_n / subtile_columns(); }
  [[nodiscard]] constexpr int store_stages() const { return ceil_div(subtiles(), subtiles_per_stage); }
  [[nodiscard]] constexpr int subtile_registers() const { return subtile().bytes() / (4 * kWarpgroupSize); }
  /// Of the subtiles from store stage `first` on.
  [[nodiscard]] constexpr int registers_from(int first) const {
    return max(0, subtiles() - first * subtiles_per_stage) * subtile_registers();
  }

  /// The fragments of subtile `index` that are finished together: as many as have room. Under a costly epilogue, whose
  /// batches take long, later subtiles also get most of the registers that the earlier ones have freed.
  [[nodiscard]] constexpr int batch(int index = 0) const {
    // With a staged residual, the finished subtiles take the place of their accumulators.
    const int in_place = staged != kNoResidual ? 1 : 0;
    const int freed = is_costly() ? index * (subtile_columns() / 2 - subtile_registers()) * 3 / 4 : 0;
    const int spare = registers - 24 + freed - (in_place != 0 ? 0 : registers_from(store_stages() - deferred_stages));
    const int matrices = (has_c ? 1 : 0) + count_extras(ExtraConfig::Kind::matrix) - in_place;
    int per_fragment = 6 + in_place + 6 * matrices + 3 * column_vectors() + row_vectors();
    if (size_of(d_type) == 4) {
      const int each = d_type == DType::i32 ? 10 : columns_end_early || is_costly() ? 7 : 6;
      per_fragment = 6 + each * (matrices + column_vectors() + row_vectors());
    }
    if (size_of(d_type) == 8) per_fragment = 16 + 12 * (matrices + column_vectors() + row_vectors());
    const int fragments = subtile_columns() / 8;
    int count = fragments;
    while (count > 1 && (count * per_fragment > spare || fragments % count != 0)) --count;
    return count;
  }
};

/// What the epilogue needs beside the accumulators and the deferred store stages.
constexpr int epilogue_registers(const KernelConfig& config) {
  const EpilogueConfig& epilogue = config.epilogue;
  const bool dense = config.grouped == Grouped::none;
  if (config.dynamic_n() && epilogue.d_type == DType::i32) return 56;  // it finishes in doubles
  const bool pingpong = config.family == Family::pingpong;
  if (!dense) return epilogue.has_c && !config.promotes && (pingpong || !epilogue.c_aligned) ? 48 : 40;
  if (size_of(epilogue.d_type) == 4) {
    const bool adds = epilogue.has_c || epilogue.bias != Bias::none || epilogue.expression != 0;
    const bool plain = !adds && epilogue.d_aligned && !epilogue.d_column_major;
    return config.dynamic_n() || (pingpong ? epilogue.has_c && !epilogue.d_aligned : !plain) ? 48 : 40;
  }
  if (epilogue.amax && config.dynamic_n() && config.warps_m == 12) return 64;
  const int room_for_vectors = epilogue.is_costly() || config.stages > 4 ? 0 : 1;
  const bool crowded = staged_residual(config) != kNoResidual && epilogue.column_vectors() > room_for_vectors;
  return pingpong && crowded ? 48 : 40;
}

/// As many as fit in `spare` registers.
constexpr int deferred_stages(const MainloopConfig& mainloop, const StoreConfig& store, int spare) {
  if (mainloop.family == Family::pingpong) return 0;        // the other consumer keeps the tensor cores busy
  if (store.grouped == Grouped::pointer_array) return 0;    // the next tile may have another D
  if (mainloop.promotes && mainloop.dynamic_n()) return 0;  // each width's loop would have to send them
  if (store.gated() || (mainloop.dynamic_n() && store.d_type == DType::i32)) return 0;
  // The first store stage finds the buffer free, and TMA then stores it in the background. Threads cannot.
  int first = store.d_aligned ? 1 : 0;
  while (first < store.store_stages() && store.registers_from(first) > spare) ++first;
  return store.store_stages() - first;
}

}  // namespace raddle::detail
