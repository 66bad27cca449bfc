// What becomes of the accumulators of a piece of work that may be less than a whole tile.
#pragma once

#include "kernels/gemm/reduction/cluster.cuh"
#include "kernels/gemm/reduction/whole_tile.cuh"

namespace raddle::detail {

/// Made before the mainloop of each piece of work. Without `Splits`, each is a whole tile.
template <const TileConfig& Config, bool Splits = Config.grouped == Grouped::none>
class Reducer {
 public:
  RADDLE_DEVICE Reducer(const GemmParams& params, const Work& work, int cta_rank, Team team)
      : params_(params), work_(work), cta_rank_(cta_rank), serial_(params, work, cta_rank, team) {
    if (partial() && params.schedule.reduction == Reduction::serial) serial_.enter();
  }

  [[nodiscard]] RADDLE_DEVICE bool takes_pipeline() const {
    return Splits && reduces_in_cluster(Config) && params_.schedule.reduction == Reduction::cluster;
  }

  /// Calls `store` with a WholeTile if this team is to store it, and otherwise `pass`. They are callbacks because a
  /// returned flag would keep the accumulators' registers occupied on every path.
  template <class TileAcc, const ElementwiseConfig& Output, class Store, class Pass>
  RADDLE_DEVICE void settle(const TileAcc& acc, Lane lane, int warp, const ElementwiseEpilogue<Output>& elementwise,
                            TileOrigin origin, Store store, Pass pass) const {
    const TileSchedule& schedule = params_.schedule;
    const bool serial = schedule.reduction == Reduction::serial;
    OtherPartials others;
    int slot = work_.share;
    if (!partial() || (serial && serial_.is_last(others, slot))) {
      return store(WholeTile<Config, Output, TileAcc>(acc, others, params_, cta_rank_, elementwise, origin, lane));
    }
    if constexpr (Splits) {
      if (!takes_pipeline()) {
        write_partial<Config>(acc, lane, params_, slot, cta_rank_);
        if (serial) serial_.deliver();
      } else if constexpr (reduces_in_cluster(Config)) {
        reduce_in_cluster<Config>(acc, lane, warp, schedule.slices, elementwise, origin);
      }
    }
    pass();
  }

 private:
  [[nodiscard]] RADDLE_DEVICE bool partial() const { return Splits && work_.k_blocks() != params_.schedule.k_blocks; }

  const GemmParams& params_;
  Work work_;
  int cta_rank_;
  SerialReduction<Config> serial_;
};

}  // namespace raddle::detail
