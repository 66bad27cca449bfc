// The scales of one output of a quantiser, for a tile of 128 x 128. A thread holds a square of 8 x 8, and half a warp
// covers the tile's width.
#pragma once

#include "kernels/lib/tile/scaling.cuh"
#include "kernels/quantize/params.cuh"

namespace raddle::detail {

inline constexpr int kSquaresAcross = kScaleBlock / kVectorWidth;

/// Of this thread's square, in the tile.
RADDLE_DEVICE int square_row() { return arch::thread_index() / kSquaresAcross * kVectorWidth; }
RADDLE_DEVICE int square_column() { return arch::thread_index() % kSquaresAcross * kVectorWidth; }

template <DType Type>
struct Square {
  Vector8<Type> rows[kVectorWidth];
};

struct SourceTile {
  TileOrigin origin;
  int rows;  // that the source has from there on
  int columns;
  u32 down;
  int matrix;  // or group, which past the last is negative
};

/// A line is a row or a column of the tile, whichever the blocks tell apart. All threads offer their squares' amaxes.
/// After a barrier, half of them settle a line each. After another, all can read the scales.
template <const QuantizeConfig& Config, int Index>
class TileScales {
 public:
  static constexpr QuantizedConfig kOutput = Index == 0 ? Config.first : Config.second;
  using Scale = BlockScale<kOutput.type>;

  static RADDLE_DEVICE void offer(const Square<Config.input>& square) {
    if constexpr (kMeasured && (kByRows || kByColumns)) {
      const Vector<u32, kVectorWidth> amaxes = line_amaxes(square);
      const SharedAddress first = amax_address((kByRows ? square_column() : square_row()) / kVectorWidth, first_line());
      arch::store_shared(first, Vector<u32, 4>{amaxes[0], amaxes[1], amaxes[2], amaxes[3]});
      arch::store_shared(first + 16, Vector<u32, 4>{amaxes[4], amaxes[5], amaxes[6], amaxes[7]});
    } else if constexpr (kMeasured) {
      WordAmaxes<Config.input> amaxes;
      RADDLE_UNROLL
      for (const auto& row : square.rows) amaxes.raise(row);
      const u32 amax = largest_among_lanes<1, kSquaresAcross>(amaxes.overall());
      if (square_column() == 0) arch::store_shared(amax_address(square_row() / kVectorWidth, 0), amax);
    }
  }

  static RADDLE_DEVICE void settle(const QuantizedParams& output, const SourceTile& tile) {
    if constexpr (is_fp8(kOutput.type) && (kMeasured || !Config.measures())) {
      if (arch::thread_index() / kScaleBlock != Index) return;
      const int line = kByRows || kByColumns ? arch::thread_index() % kScaleBlock : 0;
      const TileOrigin element = tile.origin.moved(line, line);
      const bool inside = kByRows ? line < tile.rows : line < tile.columns;
      const bool exists = inside && (!kOutput.spans_tiles() || tile.matrix >= 0);
      const bool leads = exists && line == arch::thread_index() % kScaleBlock;
      const u32 along = kByRows ? element.row : kByColumns ? element.column : 0;
      u32* const spanning =
          output.amaxes + (i64{kByRows ? element.batch : tile.matrix} * output.amaxes_per_matrix + along);

      u32 amax = 0;
      if constexpr (kMeasured) {
        RADDLE_UNROLL
        for (int part = 0; part < kSquaresAcross; ++part) {
          amax = max(amax, arch::load_shared<u32>(amax_address(part, line)));
        }
      } else if (exists) {
        amax = arch::load_global(spanning);
      }
      if constexpr (Config.measures()) {
        if (leads) arch::atomic_max(spanning, amax);
      } else {
        const Scale scale(amax);
        arch::store_shared(scale_address(arch::thread_index() % kScaleBlock), scale);
        const TileOrigin place{kByRows ? element.row : tile.down,
                               kByColumns ? element.column : tile.origin.column / kScaleBlock, element.batch};
        if (kMeasured && leads) arch::store_global(element_at<float>(output.scales, place), scale.value());
      }
    }
  }

  /// Those of this thread's square.
  RADDLE_DEVICE TileScales() {
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; i += 2) {
      pairs_[i / 2] = arch::load_shared<Pair>(scale_address(kByRows || kByColumns ? first_line() + i : 0));
    }
  }

  [[nodiscard]] RADDLE_DEVICE Scale at(int row, int column) const {
    const int line = kByRows ? row : kByColumns ? column : 0;
    return pairs_[line / 2][line % 2];
  }

 private:
  using Pair = Vector<Scale, 2>;

  static constexpr bool kByRows = kOutput.rows == Span::one;
  static constexpr bool kByColumns = kOutput.columns == Span::one;
  /// Whether this pass finds the amaxes.
  static constexpr bool kMeasured = is_fp8(kOutput.type) && Config.measures() == kOutput.spans_tiles();

  static RADDLE_DEVICE int first_line() { return kByRows ? square_row() : square_column(); }

  static RADDLE_DEVICE SharedAddress scale_address(int line) {
    return arch::shared_base() + static_cast<u32>(kScaleBlock * kScaleBlock + Index * kTileScalesBytes + line * 8);
  }
  static RADDLE_DEVICE SharedAddress amax_address(int part, int line) {
    return scale_address(kScaleBlock) + static_cast<u32>(part * kAmaxLd + line * 4);
  }

  static RADDLE_DEVICE Vector<u32, kVectorWidth> line_amaxes(const Square<Config.input>& square) {
    constexpr int kPerPart = Vector8<Config.input>::kPerPart;
    Vector<u32, kVectorWidth> result;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      WordAmaxes<Config.input> amaxes;
      if constexpr (kByRows) {
        amaxes.raise(square.rows[i]);
      } else {
        RADDLE_UNROLL
        for (const auto& row : square.rows) amaxes.raise(row.part(i));
      }
      result[i] = kByRows ? amaxes.overall() : amaxes.at(i % kPerPart);
    }
    return result;
  }

  Pair pairs_[kVectorWidth / 2];
};

}  // namespace raddle::detail
