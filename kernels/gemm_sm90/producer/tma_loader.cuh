// The producer's half of the Hopper mainloop: one thread asks TMA for each k-block's tiles.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/pipeline/pipeline.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/layouts.cuh"

namespace raddle::detail {

/// Loads one operand for one tile of D. What lies past M or N is left out where the config allows, as it only goes into
/// accumulators that are not stored. TMA fills the rest with zeros, as it does past the end of K, or of a group's
/// part of K. Rows of no group get a matrix that does not exist, for both operands, since 0 x NaN is NaN. So
/// does an empty group among padded ones.
template <const ProducerConfig& Config, Side Which>
class TmaLoader {
 public:
  RADDLE_DEVICE TmaLoader(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, const Job& job)
      : map_(Which == Side::a ? &params.a : &params.b),
        other_(Which == Side::a ? &params.a_other : &params.b_other),
        pipeline_(pipeline),
        hints_(Which == Side::a ? &params.hints.a : &params.hints.b),
        first_(Which == Side::a ? job.origin.row : job.origin.column),
        extent_(Which == Side::a ? params.gemm.epilogue.m : params.gemm.epilogue.n),
        k_begin_(job.k_begin),
        k_end_(job.k_end) {
    const BatchIndex index = Which == Side::a ? params.a_batch : params.b_batch;
    const bool reads_nothing = Config.pads_groups()
                                   ? job.k_begin == job.k_end
                                   : Config.grouped == Grouped::m_grouped && job.origin.batch == kNoGroup;
    batch_ = reads_nothing ? -kParts : index.first + job.origin.batch * index.stride;
    if constexpr (kTokens) {
      box_lines_ = token_box_lines(Config);
      boxes_ = ceil_div(Config.width_for(job.origin.columns()), token_box_lines(Config));
    } else if constexpr (kTokenRows) {
      box_lines_ = token_box_lines(Config);
      boxes_ = ceil_div(min(job.origin.rows(), Config.tile_m), token_box_lines(Config));
    } else if constexpr (Which == Side::b && Config.dynamic_n()) {
      box_lines_ = params.b_box_lines;
    } else if constexpr (kHalves && Tile::kKMajor) {
      box_lines_ = gate_run(Which);
      boxes_ = Tile::kShape.lines / gate_run(Which);
    }
    lines_ = boxes_ * box_lines_;
    if constexpr (kTrims) trim(params);
  }

  /// Turns to the operand of the second product, whose k-blocks count from 0.
  RADDLE_DEVICE void take_second(const ProducerParams& params, const Job& job) {
    map_ = other_;
    batch_ = Which == Side::a ? job.origin.batch * params.second.a_batch_stride : 0;
  }

  /// The stages still hold this job's k-blocks, if the hints say so.
  RADDLE_DEVICE void skip_if_it_stays() { stays_ = hints_->stays; }

  /// What a k-block brings into a stage, from this block and its neighbours.
  [[nodiscard]] RADDLE_DEVICE int bytes() const { return stays_ ? 0 : kParts * lines_ * slabs_ * Tile::kShape.width(); }

  /// For the part of a free stage that nobody loads.
  RADDLE_DEVICE void leave_outside(int stage) const {
    constexpr TileShape kShape = Tile::kShape;
    for (int slab = 0; kTrims && slab < kParts * kShape.slabs(); ++slab) {
      const int loaded = slab % kShape.slabs() < slabs_ ? lines_ * kShape.width() : 0;
      arch::leave_undefined(
          pipeline_.data(stage) + static_cast<u32>(Tile::kOffset + slab * kShape.slab_bytes() + loaded),
          kShape.slab_bytes() - loaded);
    }
  }

  RADDLE_DEVICE void load(int k_block, int stage) const {
    if (stays_) return;
    const arch::CachePolicy policy = arch::cache_policy(hints_->read_once);
    const u16 ranks = kSharers == 1 ? 0 : pipeline_.template multicast_ranks<Which>();
    for_each_box(k_block, [&](const TensorMap& map, int offset, int x, int y, int z) {
      const SharedAddress target = pipeline_.data(stage) + static_cast<u32>(offset);
      if constexpr (Config.grouped == Grouped::k_grouped && !Config.pads_groups()) {
        arch::tma_load_until(target, map, pipeline_.full(stage), x, y, z, static_cast<int>(k_end_), ranks);
      } else if constexpr (kSharers == 1) {
        arch::tma_load(target, map, pipeline_.full(stage), x, y, z, policy);
      } else {
        arch::tma_load_multicast(target, map, pipeline_.full(stage), x, y, z, policy, ranks);
      }
    });
  }

  /// Asks L2 for the first k-blocks of `work`, if the hints say so.
  RADDLE_DEVICE void prefetch(const Work& work) const {
    RADDLE_NO_UNROLL
    for (int index = 0; index < min(work.k_blocks(), hints_->prefetch_k_blocks); ++index) {
      for_each_box(work.k_block(index), [&](const TensorMap& map, int /*offset*/, int x, int y, int z) {
        arch::tma_prefetch(map, x, y, z);
      });
    }
  }

 private:
  using Tile = OperandTile<Config, Which>;
  static constexpr int kSharers = multicast_count(Config, Which);
  static constexpr int kParts = Config.parts(Which);  // neighbours in the tensor map's batch
  static constexpr bool kTokens = Which == Side::b && Config.tokens_along_n();
  static constexpr bool kTokenRows = Which == Side::a && Config.tokens_along_m();
  static constexpr bool kHalves = Which != Config.token_side() && Config.gate.pairs_halves();
  static constexpr bool kTwoMatrices = is_two_matrices(Config, Config.gate, Which);
  static constexpr bool kTrims = trims_boxes(Config) && !kTwoMatrices;
  static constexpr bool kMayLieOutside = Config.cluster_size() > 1;  // a whole box
  static constexpr bool kSeveralBoxes = kTokens || kTokenRows || (kHalves && Tile::kKMajor);

  /// Leaves out the boxes that lie outside the operand. One that crosses its edge has a map of its own, if K-major.
  RADDLE_DEVICE void trim(const ProducerParams& params) {
    const auto inside = static_cast<int>(extent_ - first_);
    if constexpr (Tile::kKMajor) {
      const int edge = Which == Side::a ? params.a_edge_lines : params.b_edge_lines;
      const auto lines_of = [&](int box) {
        const int left = inside - box * box_lines_;
        return kMayLieOutside && left <= 0 ? 0 : left == edge ? edge : box_lines_;
      };
      lines_ = 0;
      RADDLE_UNROLL
      for (int box = 0; box < kSharers; ++box) lines_ += lines_of(box);
      const int own = lines_of(pipeline_.template multicast_index<Which>());
      if (own != box_lines_) map_ = other_;
      if (kMayLieOutside && own == 0) map_ = nullptr;
    } else {
      slabs_ = ceil_div(min(max(inside, 0), Tile::kShape.length), Tile::kShape.slab_length());
    }
  }

  /// The blocks that share the tile take its boxes in turn, a slab at a time.
  template <class Visit>
  RADDLE_DEVICE void for_each_box(int k_block, Visit visit) const {
    constexpr TileShape kShape = Tile::kShape;
    if (kTrims && kMayLieOutside && Tile::kKMajor && map_ == nullptr) return;
    const u32 k = k_begin_ + static_cast<u32>(k_block) * Config.tile_k;
    int box = pipeline_.template multicast_index<Which>();
    // Neither loop is unrolled: the producer has few registers, and time to spare.
    RADDLE_NO_UNROLL
    for (; !kSeveralBoxes || box < boxes_; box += kSharers) {
      const int line = box * box_lines_;
      RADDLE_NO_UNROLL
      for (int element = 0; element < slabs_ * kShape.slab_length(); element += kShape.slab_length()) {
        const int offset = Tile::kKMajor ? at<Tile::kLayout>(line, element) : at<Tile::kLayout>(element, line);
        const u32 depth = k + static_cast<u32>(Tile::kKMajor ? element : line);
        u32 across = first_ + static_cast<u32>(Tile::kKMajor ? line : element);
        const bool is_second = kTwoMatrices && across / gate_run(Which) % 2 != 0;
        if constexpr (kHalves) across = source_feature(Config.gate, Which, across, kTwoMatrices ? 0 : extent_);
        RADDLE_UNROLL
        for (int part = 0; part < kParts; ++part) {
          visit(is_second ? *other_ : *map_, Tile::kOffset + part * kShape.bytes() + offset,
                static_cast<int>(Tile::kKMajor ? depth : across), static_cast<int>(Tile::kKMajor ? across : depth),
                batch_ + part);
        }
      }
      if constexpr (!kSeveralBoxes) break;
    }
  }

  const TensorMap* map_;  // null if this block's box lies outside
  const TensorMap* other_;
  Pipeline<Config.pipeline> pipeline_;
  const OperandHints* hints_;
  u32 first_;
  u32 extent_;
  u32 k_begin_;
  u32 k_end_;
  int batch_;
  int box_lines_ = Tile::kShape.lines / kSharers;
  int boxes_ = kSharers;
  int lines_;  // in all the boxes
  int slabs_ = Tile::kShape.slabs();
  bool stays_ = false;
};

}  // namespace raddle::detail
