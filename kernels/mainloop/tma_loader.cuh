// The producer's half of the Hopper mainloop: one thread asks the copy engine for each step's tiles.
#pragma once

#include "kernels/params.cuh"
#include "kernels/pipeline/stage_ring.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/tile/layouts.cuh"

namespace raddle::detail {

/// Loads one operand for one tile of D. The copy engine fills what lies past an edge with zeros.
template <const KernelConfig& Config, Side Which>
class TmaLoader {
 public:
  RADDLE_DEVICE TmaLoader(const HopperParams& params, const StageRing<Config>& ring, TileOrigin origin)
      : map_(Which == Side::a ? params.a : params.b),
        ring_(ring),
        first_(Which == Side::a ? origin.row : origin.column),
        hints_(Which == Side::a ? params.hints.a : params.hints.b),
        box_lines_(Which == Side::b && Config.flexible() ? params.b_box_lines : Tile::kShape.lines / kSharers) {
    const BatchIndex index = Which == Side::a ? params.a_batch : params.b_batch;
    batch_ = index.first + origin.batch * index.step;
  }

  /// What a step brings into a stage, from this block and its neighbours.
  [[nodiscard]] RADDLE_DEVICE int bytes() const { return box_lines_ * kSharers * Tile::kShape.line_bytes(); }

  RADDLE_DEVICE void load(int step, int stage) const {
    const arch::CachePolicy policy = arch::cache_policy(hints_.read_once);
    for_each_box(step, [&](int offset, int x, int y) {
      const SharedAddress target = ring_.data(stage) + static_cast<u32>(offset);
      if constexpr (kSharers == 1) {
        arch::tma_load(target, map_, ring_.full(stage), x, y, batch_, policy);
      } else {
        arch::tma_load_multicast(target, map_, ring_.full(stage), x, y, batch_, policy,
                                 ring_.template multicast_ranks<Which>());
      }
    });
  }

  /// Asks L2 for the first steps of `work`, if the hints say so.
  RADDLE_DEVICE void prefetch(const Work& work) const {
    RADDLE_NO_UNROLL
    for (int index = 0; index < smaller(work.steps(), hints_.prefetch_steps); ++index) {
      for_each_box(work.step(index), [&](int /*offset*/, int x, int y) { arch::tma_prefetch(map_, x, y, batch_); });
    }
  }

 private:
  using Tile = OperandTile<Config, Which>;
  static constexpr int kSharers = multicast_count(Config, Which);

  /// This block's part of the lines, a slab at a time.
  template <class Visit>
  RADDLE_DEVICE void for_each_box(int step, Visit visit) const {
    constexpr TileShape kShape = Tile::kShape;
    const int line = ring_.template multicast_index<Which>() * box_lines_;
    const u32 k = static_cast<u32>(step) * Config.tile_k;
    RADDLE_NO_UNROLL  // the producer has few registers, and time to spare
    for (int element = 0; element < kShape.length; element += kShape.slab_length()) {
      const int offset = Tile::kKMajor ? at<Tile::kLayout>(line, element) : at<Tile::kLayout>(element, line);
      visit(Tile::kOffset + offset, static_cast<int>((Tile::kKMajor ? k : first_) + static_cast<u32>(element)),
            static_cast<int>((Tile::kKMajor ? first_ : k) + static_cast<u32>(line)));
    }
  }

  const TensorMap& map_;
  const StageRing<Config>& ring_;
  u32 first_;
  const OperandHints& hints_;
  int box_lines_;
  int batch_;
};

}  // namespace raddle::detail
