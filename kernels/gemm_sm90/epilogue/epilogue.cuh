// The Hopper GEMM's epilogue. Sums are finished in registers, and go through shared memory, where they form whole
// lines. A sink takes them from there: TMA for an aligned D, the threads for any other, or a gate.
#pragma once

#include "kernels/gemm_sm90/epilogue/gate_sink.cuh"
#include "kernels/gemm_sm90/epilogue/quantizing_gate_sink.cuh"
#include "kernels/gemm_sm90/epilogue/residual_loader.cuh"
#include "kernels/gemm_sm90/epilogue/store_sinks.cuh"

namespace raddle::detail {

/// Stores one warpgroup's part of each tile, in the store stages that the config lays out. The whole warpgroup makes
/// every call.
template <const StoreConfig& Config>
class Epilogue {
 public:
  RADDLE_DEVICE Epilogue(const StoreParams& params, const EpilogueParams& epilogue, int consumer, int warp, int barrier)
      : params_(params),
        epilogue_(epilogue),
        buffer_(arch::shared_base() +
                static_cast<u32>(Config.offset + consumer * Config.subtiles_per_stage * kSubtileBytes)),
        warp_(warp),
        barrier_(barrier) {}

  /// Sends all that is deferred of the last tile, and gets ready for one whose first element, for this warpgroup, is at
  /// `origin`. Either store() or skip() follows.
  ///
  /// If `pipeline_is_free`, nobody else will touch the stages again. Each subtile then gets a part of them, instead of
  /// waiting for the one before.
  RADDLE_DEVICE void expect(TileOrigin origin, bool reads_c, bool pipeline_is_free) {
    send_all_deferred();
    expect_if_free(origin, reads_c, pipeline_is_free);
  }

  /// Does that early, unless a store stage is still deferred.
  RADDLE_DEVICE void expect_if_free(TileOrigin origin, bool reads_c, bool pipeline_is_free = false) {
    if constexpr (kStagesResidual) {
      if (has_deferred() || expecting_) return;
      expecting_ = true;
      origin_ = origin;
      reads_residual_ = Config.staged != kResidualC || reads_c;
      arch::wait_for_tma_reads<0>();
      arch::sync_threads(barrier_, kWarpgroupSize);
      const bool through_pipeline = kFitsPipeline && pipeline_is_free;
      RADDLE_NO_UNROLL
      for (int subtile = 0; subtile < (through_pipeline ? kSubtiles : Config.subtiles_per_stage); ++subtile) {
        request_residual(subtile, through_pipeline);
      }
    }
  }

  /// With the arguments that expect() had.
  template <class Tile>
  RADDLE_DEVICE void store(const Tile& tile, TileOrigin origin, bool pipeline_is_free) {
    origin_ = origin;
    expecting_ = false;
    Part finished[kSubtiles];
    if constexpr (kStagesResidual) finish_with_residual(tile, finished, kFitsPipeline && pipeline_is_free);
    const auto finish = [&]<int Index>(Constant<Index>) { finished[Index].template finish<Index>(tile); };
    // Rounding them all first frees half of the accumulators' registers for a gate.
    if constexpr (Config.gated()) unrolled(Between<0, kSubtiles>{}, finish);
    const auto take = [&]<int Index>(Constant<Index>) {
      if constexpr (!kStagesResidual && !Config.gated()) finish(Constant<Index>{});
      return finished[Index];
    };
    if constexpr (Config.quantizes_gate()) {
      if constexpr (Config.grouped == Grouped::none) origin.row_end = epilogue_.m;
      QuantizingGateSink<Config>(params_.gate, buffer_, finished).apply(origin);
    } else {
      unrolled(Between<0, kFirstDeferred>{},
               [&]<int Stage>(Constant<Stage>) { send<Stage>(take, kFitsPipeline && pipeline_is_free); });
    }
    unrolled(Between<kFirstDeferredSubtile, kSubtiles>{},
             [&]<int Index>(Constant<Index> index) { deferred_[Index - kFirstDeferredSubtile] = take(index); });
    next_stage_ = kFirstDeferred;
    // Or the compiler takes the leader's branch to last, and gives up its uniform registers.
    if constexpr (Config.deferred_stages == 0 || kStagesResidual) arch::sync_warp();
  }

  /// For a piece of work that stores nothing. Overwriting the deferred store stages on this path too shows the
  /// compiler that their registers are free during the reduction.
  RADDLE_DEVICE void skip() {
    if constexpr (kStagesResidual) arch::wait_for_copies<0>();
    expecting_ = false;
    RADDLE_UNROLL
    for (Part& subtile : deferred_) subtile = {};
    origin_ = {};
  }

  /// Sends the next deferred store stage, if there is one.
  RADDLE_DEVICE void send_one_deferred() {
    if (!has_deferred()) return;
    unrolled(Between<kFirstDeferred, kStoreStages>{}, [&]<int Stage>(Constant<Stage>) {
      if (Stage == next_stage_) send_deferred<Stage>();
    });
    ++next_stage_;
  }

  /// Shared memory must outlive TMA's reads of it.
  RADDLE_DEVICE void close() {
    send_all_deferred();
    if (kUsesTma && leader()) arch::wait_for_tma_reads<0>();
  }

 private:
  using Part = Subtile<Config>;

  static constexpr int kSubtiles = Config.subtiles();
  static constexpr int kStoreStages = Config.store_stages();
  static constexpr int kSubtileColumns = Config.subtile_columns();
  static constexpr int kSubtileBytes = Config.subtile().bytes();
  static constexpr int kFirstDeferred = kStoreStages - Config.deferred_stages;
  static constexpr int kFirstDeferredSubtile = kFirstDeferred * Config.subtiles_per_stage;
  static constexpr bool kFitsPipeline = kSubtiles * kSubtileBytes <= Config.offset;

  static constexpr bool kStagesResidual = Config.staged != kNoResidual;
  static constexpr bool kUsesTma = Config.uses_tma();

  static constexpr int subtiles_in(int store_stage) {
    return min(Config.subtiles_per_stage, kSubtiles - store_stage * Config.subtiles_per_stage);
  }

  /// A gate's store stage is both blocks of rows of some columns.
  static constexpr int subtile_of(int store_stage, int index) {
    return Config.gated() ? index * kStoreStages + store_stage : store_stage * Config.subtiles_per_stage + index;
  }

  [[nodiscard]] RADDLE_DEVICE bool leader() const { return warp_ == 0 && arch::elect_one(); }
  [[nodiscard]] RADDLE_DEVICE bool has_deferred() const {
    return Config.deferred_stages > 0 && next_stage_ < kStoreStages;
  }
  [[nodiscard]] RADDLE_DEVICE TileOrigin subtile_origin(int subtile) const {
    const int column = subtile * kSubtileColumns;
    return origin_.moved(column / Config.tile_n * kWgmmaRows, column % Config.tile_n);
  }

  /// Only the tokens of a group or a gate often fill much less than a tile.
  static RADDLE_DEVICE bool is_wanted(TileOrigin subtile) {
    if constexpr (Config.rows_end_early) return subtile.rows() > 0;
    return (Config.grouped != Grouped::m_grouped && !Config.gated()) || subtile.columns() > 0;
  }

  /// Subtiles of the residual take the buffer's slots in turn, so no subtile of D can go there before all are finished.
  [[nodiscard]] RADDLE_DEVICE SharedAddress residual_slot(int subtile, bool through_pipeline) const {
    return through_pipeline ? arch::shared_base() + static_cast<u32>(subtile * kSubtileBytes)
                            : buffer_ + static_cast<u32>(subtile % Config.subtiles_per_stage * kSubtileBytes);
  }

  RADDLE_DEVICE void request_residual(int subtile, bool through_pipeline) const {
    load_residual<Config>(epilogue_, subtile_origin(subtile), reads_residual_,
                          residual_slot(subtile, through_pipeline));
    arch::commit_copies();
  }

  template <class Tile>
  RADDLE_DEVICE void finish_with_residual(const Tile& tile, Part* subtiles, bool through_pipeline) const {
    unrolled(Between<0, kSubtiles>{}, [&]<int Index>(Constant<Index>) {
      constexpr int kNext = Index + Config.subtiles_per_stage;
      arch::wait_for_copies<min(kNext, kSubtiles) - Index - 1>();
      arch::sync_threads(barrier_, kWarpgroupSize);
      if (is_wanted(subtile_origin(Index))) {
        subtiles[Index].template finish<Index>(tile, residual_slot(Index, through_pipeline));
      } else {
        subtiles[Index] = {};  // or ptxas keeps its registers from the tile before
      }
      if (kNext < kSubtiles && !through_pipeline) {
        arch::sync_threads(barrier_, kWarpgroupSize);
        request_residual(kNext, false);
      }
    });
  }

  RADDLE_DEVICE void send_all_deferred() {
    unrolled(Between<kFirstDeferred, kStoreStages>{}, [&]<int Stage>(Constant<Stage>) {
      if (Stage >= next_stage_) send_deferred<Stage>();
    });
    next_stage_ = kStoreStages;
  }

  template <int Stage>
  RADDLE_DEVICE void send_deferred() const {
    send<Stage>([&]<int Index>(Constant<Index>) { return deferred_[Index - kFirstDeferredSubtile]; }, false);
  }

  /// `take` gives a subtile of the tile by its index, as a Constant.
  template <int Stage, class Take>
  RADDLE_DEVICE void send(Take take, bool through_pipeline) const {
    const SharedAddress first =
        through_pipeline ? arch::shared_base() + static_cast<u32>(Stage * Config.subtiles_per_stage * kSubtileBytes)
                         : buffer_;
    const auto subtile_address = [first](int index) { return first + static_cast<u32>(index * kSubtileBytes); };
    if (Config.gated() && !is_wanted(subtile_origin(Stage))) return;
    // The store stage before must have left the buffer. Only the thread that issued its stores can wait for them.
    if (kUsesTma && !through_pipeline && leader()) arch::wait_for_tma_reads<0>();
    arch::sync_threads(barrier_, kWarpgroupSize);
    unrolled(Between<0, subtiles_in(Stage)>{}, [&]<int Index>(Constant<Index>) {
      constexpr Constant<subtile_of(Stage, Index)> kSubtile;
      if (is_wanted(subtile_origin(subtile_of(Stage, Index)))) take(kSubtile).stage(subtile_address(Index));
    });
    if constexpr (kUsesTma) arch::fence_async_proxy();
    arch::sync_threads(barrier_, kWarpgroupSize);

    if constexpr (Config.gated() && !Config.quantizes_gate()) {
      GateSink<Config>(params_.gate, first).apply(subtile_origin(Stage));
    } else if constexpr (!kUsesTma) {
      RADDLE_NO_UNROLL
      for (int i = 0; i < subtiles_in(Stage); ++i) {
        store_by_threads<Config>(epilogue_, subtile_address(i), subtile_origin(subtile_of(Stage, i)));
      }
    } else if (leader()) {
      RADDLE_UNROLL
      for (int i = 0; i < subtiles_in(Stage); ++i) {
        const TileOrigin origin = subtile_origin(subtile_of(Stage, i));
        if (is_wanted(origin)) store_by_tma<Config>(params_, subtile_address(i), origin);
      }
      arch::commit_tma_stores();
    }
  }

  const StoreParams& params_;
  const EpilogueParams& epilogue_;
  SharedAddress buffer_;
  int warp_;  // in the warpgroup
  int barrier_;
  TileOrigin origin_{};
  bool expecting_ = false;
  bool reads_residual_ = false;
  int next_stage_ = kStoreStages;
  Part deferred_[max(kSubtiles - kFirstDeferredSubtile, 1)]{};
};

}  // namespace raddle::detail
