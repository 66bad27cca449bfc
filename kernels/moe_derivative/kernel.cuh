// The derivative of a gated activation, for GEMMs in fp8. It quantises its results along their rows and down their
// columns at once, so they never reach memory in 16 bits. A block takes 128 features of 128 rows, of one expert if
// there are any.
//
// Contract: all rows are aligned, and the width is a multiple of 8, and of 128 unless gate and up take turns. Only the
// rows that have an expert are touched. In an output that runs down its columns, each expert's are padded with zeros.
#pragma once

#include "kernels/lib/epilogue/gating.cuh"
#include "kernels/lib/schedule/group_search.cuh"
#include "kernels/moe_derivative/params.cuh"
#include "kernels/quantize/tile_quantizer.cuh"

namespace raddle::detail {

template <const DerivativeConfig& Config>
class QuantizedDerivative {
 public:
  RADDLE_DEVICE explicit QuantizedDerivative(const DerivativeParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    for (auto index = static_cast<u32>(arch::block_index()); index < static_cast<u32>(params_.tiles);
         index += static_cast<u32>(arch::block_count())) {
      const auto down = static_cast<u32>(static_cast<int>(index) / params_.tiles_across);
      const u32 feature = static_cast<u32>(static_cast<int>(index) % params_.tiles_across) * kScaleBlock;
      const GroupEntry block = block_of(down);
      if (block.group == kEndOfTable) return;
      const SourceTile tile{{block.begin, feature},
                            static_cast<int>(block.end - block.begin),
                            static_cast<int>(params_.gate.width - feature),
                            down,
                            block.group};
      Square<kType> hidden = derive(tile);
      TileQuantizer<kHidden>::run(hidden, tile, params_.hidden, params_.hidden);
      RADDLE_NO_UNROLL
      for (int half = 0; half < 2; ++half) quantize_gradient(tile, half);
    }
  }

 private:
  static constexpr QuantizeConfig kGradient = Config.gradient;
  static constexpr QuantizeConfig kHidden = Config.hidden;
  static constexpr DType kType = Config.hidden.input;
  static constexpr bool kInterleaved = Config.gate.interleaved;
  static constexpr int kRowsInFlight = 4;

  using Features = Gating<kType, Config.gate.kind, kInterleaved, true, kHidden.grouped>;
  using Word = typename Features::Values::Word;

  static RADDLE_DEVICE SharedAddress gradient_address(int row, int column) {
    return arch::shared_base() +
           static_cast<u32>(kQuantizeSharedBytes + (square_row() + row) * kGradientLd + column * 2);
  }

  [[nodiscard]] RADDLE_DEVICE GroupEntry block_of(u32 down) const {
    if constexpr (kHidden.grouped) return find_block(params_.blocks, down);
    return {.group = 0, .begin = down * kScaleBlock, .end = params_.gate.rows};
  }

  /// Returns this thread's square of the weighted activation, and leaves the gradient in shared memory.
  [[nodiscard]] RADDLE_DEVICE Square<kType> derive(const SourceTile& tile) const {
    const auto eight = [&](int row) {
      const TileOrigin place = tile.origin.moved(square_row() + row, square_column());
      return Features(params_.gate, place.row, place.column, square_row() + row < tile.rows);
    };
    const int column = kInterleaved ? 2 * square_column() : square_column();
    Square<kType> hidden;
    RADDLE_UNROLL
    for (int first = 0; first < kVectorWidth; first += kRowsInFlight) {
      typename Features::Pairs kept[kRowsInFlight];
      typename Features::Values inputs[kRowsInFlight];
      float weights[kRowsInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        kept[i] = eight(first + i).load_pairs(params_.gate.kept);
        inputs[i] = eight(first + i).load_input();
        weights[i] = eight(first + i).load_weight();
      }
      RADDLE_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int row = first + i;
        const auto result = eight(row).derive(kept[i], inputs[i], weights[i]);
        if (params_.gate.gradient.data != nullptr) eight(row).store_pairs(params_.gate.gradient, result.gradient);
        arch::store_shared(gradient_address(row, column), bit_cast<Word>(result.gradient.first));
        arch::store_shared(gradient_address(row, column + (kInterleaved ? kVectorWidth : kScaleBlock)),
                           bit_cast<Word>(result.gradient.second));
        hidden.rows[row] = result.hidden;
      }
    }
    return hidden;
  }

  /// The gradient of a tile of features is two tiles wide.
  RADDLE_DEVICE void quantize_gradient(SourceTile tile, int half) const {
    if constexpr (kInterleaved) {
      tile.origin.column = 2 * tile.origin.column + static_cast<u32>(half * kScaleBlock);
      tile.columns = 2 * min(tile.columns, kScaleBlock) - half * kScaleBlock;
      if (tile.columns <= 0) return;
    } else {
      tile.origin.column += static_cast<u32>(half) * params_.gate.width;
    }
    Square<kType> square;
    RADDLE_UNROLL
    for (int row = 0; row < kVectorWidth; ++row) {
      square.rows[row] =
          Vector8<kType>(arch::load_shared<Word>(gradient_address(row, half * kScaleBlock + square_column())));
    }
    TileQuantizer<kGradient>::run(square, tile, params_.gradient[0], params_.gradient[1]);
  }

  const DerivativeParams& params_;
};

}  // namespace raddle::detail
