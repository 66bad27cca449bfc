// The one scheduler of every kernel. Each role in a block walks its own copy, so the roles need not talk about work.
#pragma once

#include "kernels/config.cuh"
#include "kernels/schedule/tile_schedule.cuh"

namespace raddle::detail {

/// Steps [begin, end) of a patch.
struct Work {
  int patch = 0;
  int begin = 0;
  int end = 0;
  int share = 0;  // meaningful only if this is less than the whole patch

  [[nodiscard]] constexpr int steps() const { return end - begin; }
};

/// Yields a worker's work in the order of the patches. The serial reduction relies on that order to be free of
/// deadlock.
class Scheduler {
 public:
  constexpr Scheduler(const TileSchedule& schedule, int worker)
      : schedule_(schedule), patch_(static_cast<u32>(worker)), share_(worker - schedule.workers) {}

  /// False when there is no more.
  constexpr bool next(Work& work) {
    if (patch_ < static_cast<u32>(schedule_.whole_patches)) {
      work = {static_cast<int>(patch_), 0, schedule_.steps, 0};
      patch_ += static_cast<u32>(schedule_.workers);
      return true;
    }
    if (step_ == share_end_) {
      if (share_ + schedule_.workers >= schedule_.shares) return false;
      share_ += schedule_.workers;
      step_ = schedule_.share_begin(share_);
      share_end_ = schedule_.share_begin(share_ + 1);
    }
    const int begin = step_ % schedule_.by_steps;
    const int count = smaller(schedule_.steps - begin, share_end_ - step_);
    work = {schedule_.whole_patches + step_ / schedule_.by_steps, begin, begin + count, share_};
    step_ += count;
    return true;
  }

 private:
  const TileSchedule& schedule_;
  u32 patch_;
  int share_;
  int step_ = 0;
  int share_end_ = 0;
};

/// The first element of a tile of D. Unsigned, since a tile past the edge of the largest matrix lies beyond 2^31.
struct TileOrigin {
  u32 row = 0;
  u32 column = 0;
  int batch = 0;
};

/// The tile that block `member` of a worker computes. Members count down M first.
constexpr TileOrigin tile_origin(const KernelConfig& config, PatchPlace place, int member) {
  return {static_cast<u32>(place.m * config.cluster_m + member % config.cluster_m) * static_cast<u32>(config.tile_m),
          static_cast<u32>(place.n * config.cluster_n + member / config.cluster_m) * static_cast<u32>(config.tile_n),
          place.batch};
}

}  // namespace raddle::detail
