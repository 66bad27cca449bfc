// Quantises with a scale for each row, and reads DRAM once: a block holds the start of a row in its registers, and
// finds the rest again in L2.
//
// Contract: there is one output. Any strides are safe. The params count each row as a tile.
#pragma once

#include "kernels/lib/tile/scaling.cuh"
#include "kernels/quantize/params.cuh"

namespace raddle::detail {

template <const QuantizeConfig& Config>
class QuantizeRows {
 public:
  RADDLE_DEVICE explicit QuantizeRows(const QuantizeParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    for (auto index = static_cast<u32>(arch::block_index()); index < static_cast<u32>(params_.tiles);
         index += static_cast<u32>(arch::block_count())) {
      const int row = static_cast<int>(index);
      quantize({static_cast<u32>(row % params_.tiles_down), 0, row / params_.tiles_down});
    }
  }

 private:
  using Source = Vector8<Config.input>;
  static constexpr DType kType = Config.first.type;
  static constexpr int kHeld = 4;
  static constexpr u32 kStride = kQuantizeRowThreads * kVectorWidth;

  /// A thread's vectors, kStride apart.
  struct Part {
    Source vecs[kHeld];
  };

  [[nodiscard]] RADDLE_DEVICE Part load(TileOrigin place) const {
    Part part;
    RADDLE_UNROLL
    for (Source& vec : part.vecs) {
      vec = Source::load(params_.source, place, count_from(place.column, params_.columns));
      place.column += kStride;
    }
    return part;
  }

  RADDLE_DEVICE void store(const Part& part, TileOrigin place, BlockScale<kType> scale) const {
    const Strided<void>& data = params_.first.data;
    RADDLE_UNROLL
    for (const Source& vec : part.vecs) {
      store_bytes(element_at<u8>(data, place), data.column_stride, count_from(place.column, params_.columns),
                  round_vector<kType>([&](int i) { return scale.apply(vec[i]); }));
      place.column += kStride;
    }
  }

  /// It takes a word of shared memory for each warp.
  static RADDLE_DEVICE u32 largest_in_block(u32 amax) {
    const auto address = [](int warp) { return arch::shared_base() + static_cast<u32>(warp) * 4; };
    amax = largest_among_lanes(amax);
    if (arch::thread_index() % kWarpSize == 0) arch::store_shared(address(arch::thread_index() / kWarpSize), amax);
    arch::sync_block();
    RADDLE_UNROLL
    for (int warp = 0; warp < kQuantizeRowThreads / kWarpSize; ++warp) {
      amax = max(amax, arch::load_shared<u32>(address(warp)));
    }
    arch::sync_block();
    return amax;
  }

  RADDLE_DEVICE void quantize(TileOrigin row) const {
    const TileOrigin first = row.moved(0, arch::thread_index() * kVectorWidth);
    const auto for_the_rest = [&](auto use) {
      RADDLE_NO_UNROLL
      for (TileOrigin place = first; (place.column += kHeld * kStride) < params_.columns;) use(load(place), place);
    };
    WordAmaxes<Config.input> amaxes;
    const auto measure = [&](const Part& part, TileOrigin /*place*/) {
      RADDLE_UNROLL
      for (const Source& vec : part.vecs) amaxes.raise(vec);
    };
    const Part held = load(first);
    for_the_rest(measure);
    measure(held, first);

    const BlockScale<kType> scale(largest_in_block(amaxes.overall()));
    if (arch::thread_index() == 0) arch::store_global(element_at<float>(params_.first.scales, row), scale.value());
    store(held, first, scale);
    for_the_rest([&](const Part& part, TileOrigin place) { store(part, place, scale); });
  }

  const QuantizeParams& params_;
};

}  // namespace raddle::detail
