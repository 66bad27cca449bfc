// Quantises a tile of 128 x 128 that a block has in its registers, into one output or two.
#pragma once

#include "kernels/lib/tile/layouts.cuh"
#include "kernels/quantize/tile_scales.cuh"

namespace raddle::detail {

/// A tile of bytes in shared memory, column by column. Neighbouring threads write columns that are 8 apart.
struct TransposedTile {
  static constexpr layout::SwizzledLayout kLayout =
      composition(layout::Swizzle(3, 4, 6), make_layout(tuple(kScaleBlock, kScaleBlock), tuple(1, kScaleBlock)));

  static RADDLE_DEVICE SharedAddress address(int row, int column) {
    return arch::shared_base() + static_cast<u32>(at<kLayout>(row, column));
  }
};

/// It takes the first kQuantizeSharedBytes of shared memory.
template <const QuantizeConfig& Config>
class TileQuantizer {
 public:
  /// The whole block calls this, and meets at a barrier in it.
  static RADDLE_DEVICE void run(Square<Config.input>& square, const SourceTile& tile, const QuantizedParams& first,
                                const QuantizedParams& second) {
    First::offer(square);
    Second::offer(square);
    arch::sync_block();
    First::settle(first, tile);
    Second::settle(second, tile);
    arch::sync_block();
    store<First>(first.data, tile, square);
    if constexpr (First::kOutput.transposed && Second::kOutput.transposed) arch::sync_block();
    store<Second>(second.data, tile, square);
  }

 private:
  using Source = Vector8<Config.input>;
  using Tile = SourceTile;
  using First = TileScales<Config, 0>;
  using Second = TileScales<Config, 1>;

  template <class Scales>
  static RADDLE_DEVICE void store(const Strided<void>& data, Tile tile, Square<Config.input>& square) {
    constexpr QuantizedConfig kOutput = Scales::kOutput;
    if constexpr (is_fp8(kOutput.type) && !Config.measures()) {
      if constexpr (Config.grouped && kOutput.rows != Span::one) {
        tile.origin.row = tile.down * kScaleBlock;
        tile.rows = kScaleBlock;
      }
      // Or the compiler keeps the square widened, from one output to the next, in twice the registers.
      RADDLE_UNROLL
      for (Source& row : square.rows) {
        RADDLE_UNROLL
        for (int i = 0; i < kVectorWidth; i += Source::kPerPart) row.part(i) = arch::opaque(row.part(i));
      }
      const Scales scales;
      const auto line = [&](int index) {
        return round_vector<kOutput.type>([&](int along) {
          const int row = kOutput.transposed ? along : index;
          const int column = kOutput.transposed ? index : along;
          return scales.at(row, column).apply(square.rows[row][column]);
        });
      };
      if constexpr (kOutput.transposed) {
        store_columns(data, tile, line);
      } else {
        store_lines<kVectorWidth>(element_at<u8>(data, tile.origin.moved(square_row(), square_column())),
                                  data.row_stride, data.column_stride, tile.rows - square_row(),
                                  tile.columns - square_column(), line);
      }
    }
  }

  /// Through shared memory, where they become long enough.
  template <class Column>
  static RADDLE_DEVICE void store_columns(const Strided<void>& data, const Tile& tile, Column column_of_square) {
    constexpr int kWordsPerLine = kScaleBlock / 16;
    constexpr int kApart = kQuantizeThreads / kWordsPerLine;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      arch::store_shared(TransposedTile::address(square_row(), square_column() + i), column_of_square(i));
    }
    arch::sync_block();
    const int row = arch::thread_index() % kWordsPerLine * 16;
    const int column = arch::thread_index() / kWordsPerLine;
    store_lines<kScaleBlock / kApart>(
        element_at<u8>(data, tile.origin.moved(row, column)), kApart * data.column_stride, data.row_stride,
        (min(tile.columns, kScaleBlock) - column + kApart - 1) / kApart, tile.rows - row,
        [&](int i) { return arch::load_shared<Vector<u32, 4>>(TransposedTile::address(row, column + i * kApart)); });
  }

  /// Up to `Most` lines, `ld` apart, whose bytes `line` gives. `lines` and `length` may be more than there are.
  template <int Most, class Line>
  static RADDLE_DEVICE void store_lines(u8* first, i64 ld, i64 step, int lines, int length, Line line) {
    using Words = decltype(line(0));
    Words words[Most];
    RADDLE_UNROLL
    for (int i = 0; i < Most; ++i) words[i] = line(i);
    const bool whole = step == 1 && lines >= Most && length >= static_cast<int>(sizeof(Words)) &&
                       (reinterpret_cast<u64>(first) | static_cast<u64>(ld)) % sizeof(Words) == 0;
    if (whole) {
      RADDLE_UNROLL
      for (int i = 0; i < Most; ++i) arch::store_global(reinterpret_cast<Words*>(first + i * ld), words[i]);
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < Most; ++i) store_bytes(first + i * ld, step, i < lines ? length : 0, words[i]);
    }
  }
};

}  // namespace raddle::detail
