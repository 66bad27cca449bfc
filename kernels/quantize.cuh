// Quantises to fp8, a tile of 128 x 128 at a time, into one output or two: each with its own blocks and its own order.
// Blocks that span tiles take an earlier pass, which finds their maxima.
//
// Contract: any strides are safe; the source is read fastest along aligned rows. The measuring pass follows the clear
// kernel. A grouped quantiser follows the table kernel: groups divide the rows of one matrix, and a tile is a block of
// one group. An output whose blocks span rows then has each group padded with zeros to whole blocks.
#pragma once

#include "kernels/quantize/scaling.cuh"
#include "kernels/schedule/group_search.cuh"
#include "kernels/tile/layouts.cuh"

namespace raddle::detail {

/// A tile of bytes in shared memory, column by column. Neighbouring threads write columns that are 8 apart.
struct TransposedTile {
  static constexpr layout::SwizzledLayout kLayout =
      composition(layout::Swizzle(3, 4, 6), make_layout(tuple(kScaleBlock, kScaleBlock), tuple(1, kScaleBlock)));

  static RADDLE_DEVICE SharedAddress address(int row, int column) {
    return arch::shared_base() + static_cast<u32>(at<kLayout>(row, column));
  }
};

/// A thread holds a square of 8 x 8. Half a warp covers the tile's width.
template <const KernelConfig& Config>
class Quantize {
 public:
  RADDLE_DEVICE explicit Quantize(const QuantizeParams& params)
      : params_(params),
        row_(arch::thread_index() / kAcross * kOctet),
        column_(arch::thread_index() % kAcross * kOctet) {}

  RADDLE_DEVICE void run() const {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const auto tiles = static_cast<u32>(params_.tiles);
    for (auto index = static_cast<u32>(arch::block_index()); index < tiles;
         index += static_cast<u32>(arch::block_count())) {
      // The passes go opposite ways, so that the second starts on what the first left in L2.
      const Tile tile = find_tile(static_cast<int>(kMeasures ? tiles - 1 - index : index));
      const Square square = load(tile);
      serve<kFirst>(params_.first, tile, square);
      serve<kSecond>(params_.second, tile, square);
    }
    publish<kFirst>(params_.first);
    publish<kSecond>(params_.second);
  }

 private:
  using Source = Octet<Config.input>;
  using Peaks = Vector<u32, kOctet>;  // of a square's rows or columns, whichever its blocks tell apart

  static constexpr QuantizedConfig kFirst = Config.quantize.first;
  static constexpr QuantizedConfig kSecond = Config.quantize.second;
  static constexpr bool kMeasures = Config.quantize.pass == QuantizeConfig::Pass::measure;
  static constexpr int kAcross = kScaleBlock / kOctet;
  static constexpr int kWarps = kQuantizeThreads / kWarpSize;

  struct Tile {
    TileOrigin origin;  // in the source
    int rows;           // that the source has from there on
    int columns;
    u32 down;
    int matrix;  // or group, which past the last is negative
  };

  struct Square {
    Source rows[kOctet];
  };

  [[nodiscard]] RADDLE_DEVICE Tile find_tile(int index) const {
    const int band = index / params_.tiles_across;
    const auto down = static_cast<u32>(band % params_.tiles_down);
    const u32 column = static_cast<u32>(index % params_.tiles_across) * kScaleBlock;
    const auto columns = static_cast<int>(params_.columns - column);
    if constexpr (Config.grouped != Grouped::none) {
      const GroupEntry block = find_block(params_.blocks, down);
      return {{block.begin, column, 0}, static_cast<int>(block.end - block.begin), columns, down, block.group};
    }
    const TileOrigin origin{down * kScaleBlock, column, band / params_.tiles_down};
    return {origin, static_cast<int>(params_.rows - origin.row), columns, down, origin.batch};
  }

  [[nodiscard]] RADDLE_DEVICE Square load(const Tile& tile) const {
    const Strided<const void>& source = params_.source;
    const auto* const first = element_at<const typename Source::Element>(source, tile.origin.moved(row_, column_));
    const int count = tile.columns - column_;
    Square square;
    if (Source::are_words(first, source.column_stride, source.row_stride, count)) {
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        if (row_ + i < tile.rows) square.rows[i].load_words(first + i * source.row_stride);
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        square.rows[i].gather(first + i * source.row_stride, source.column_stride, row_ + i < tile.rows ? count : 0);
      }
    }
    return square;
  }

  /// Over the whole tile.
  template <const QuantizedConfig& Output>
  [[nodiscard]] RADDLE_DEVICE Peaks measure(const Square& square) const {
    Peaks peaks;
    if constexpr (Output.rows == Span::one) {
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        peaks[i] = largest_among_lanes<1, kAcross>(__builtin_bit_cast(u32, raised(0, square.rows[i])));
      }
    } else if constexpr (Output.columns == Span::one) {
      const auto address = [](int warp, int column) {
        return arch::shared_base() + static_cast<u32>(warp * kScaleBlock + column) * 4;
      };
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        float peak = 0;
        RADDLE_UNROLL
        for (const Source& row : square.rows) peak = raised(peak, row[i]);
        peaks[i] = largest_among_lanes<kAcross>(__builtin_bit_cast(u32, peak));
      }
      // The two halves of a warp hold the same peaks, and each writes four.
      const int thread = arch::thread_index();
      const bool upper = thread % kWarpSize >= kAcross;
      Vector<u32, 4> four;
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = upper ? peaks[4 + i] : peaks[i];
      arch::store_shared(address(thread / kWarpSize, column_ + (upper ? 4 : 0)), four);
      arch::sync_block();
      if (thread < kScaleBlock) {
        u32 peak = 0;
        RADDLE_UNROLL
        for (int warp = 0; warp < kWarps; ++warp) peak = larger(peak, arch::load_shared<u32>(address(warp, thread)));
        arch::store_shared(address(kWarps, thread), peak);
      }
      arch::sync_block();
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) peaks[i] = arch::load_shared<u32>(address(kWarps, column_ + i));
      arch::sync_block();
    } else {
      float peak = 0;
      RADDLE_UNROLL
      for (const Source& row : square.rows) peak = raised(peak, row);
      const u32 bits = largest_in_block<kQuantizeThreads>(peak);
      RADDLE_UNROLL
      for (u32& each : peaks.values) each = bits;
    }
    return peaks;
  }

  /// One of a square's blocks.
  struct Block {
    bool exists;
    bool leads;        // this thread speaks for it
    TileOrigin scale;  // where its scale goes
    u32* peak;
  };

  template <const QuantizedConfig& Output>
  [[nodiscard]] RADDLE_DEVICE Block block_of(const QuantizedParams& output, const Tile& tile, int i) const {
    constexpr bool kByRows = Output.rows == Span::one;
    constexpr bool kByColumns = Output.columns == Span::one;
    const TileOrigin element = tile.origin.moved(row_ + i, column_ + i);
    const bool inside = kByRows ? row_ + i < tile.rows : !kByColumns || column_ + i < tile.columns;
    const bool exists = inside && (!Output.spans_tiles() || tile.matrix >= 0);
    const int matrix = kByRows ? element.batch : tile.matrix;
    return {
        exists,
        exists && (kByRows ? column_ == 0 : row_ == 0 && (kByColumns || column_ + i == 0)),
        {kByRows ? element.row : tile.down, kByColumns ? element.column : element.column / kScaleBlock, element.batch},
        output.peaks + (i64{matrix} * output.peaks_per_matrix + (kByRows      ? element.row
                                                                 : kByColumns ? element.column
                                                                              : 0))};
  }

  template <const QuantizedConfig& Output>
  RADDLE_DEVICE void serve(const QuantizedParams& output, const Tile& tile, const Square& square) const {
    if constexpr (is_fp8(Output.type) && (!kMeasures || Output.spans_tiles())) {
      Peaks peaks{};
      if constexpr (kMeasures || !Output.spans_tiles()) peaks = measure<Output>(square);
      BlockScale<Output.type> scales[kOctet];
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        const Block block = block_of<Output>(output, tile, i);
        if constexpr (kMeasures) {
          if (block.leads) arch::atomic_max(block.peak, peaks[i]);
        } else if (i > 0 && Output.rows != Span::one && Output.columns != Span::one) {
          scales[i] = scales[0];
        } else if constexpr (Output.spans_tiles()) {
          scales[i] = BlockScale<Output.type>(block.exists ? arch::load_global(block.peak) : 0);
        } else {
          scales[i] = BlockScale<Output.type>(peaks[i]);
          if (block.leads) arch::store_global(element_at<float>(output.scales, block.scale), scales[i].value());
        }
      }
      if constexpr (!kMeasures) {
        store<Output>(output.data, tile, [&](int row, int column) {
          return scales[Output.rows == Span::one ? row : column].apply(square.rows[row][column]);
        });
      }
    }
  }

  template <const QuantizedConfig& Output, class Value>
  RADDLE_DEVICE void store(const Strided<void>& data, Tile tile, Value value) const {
    if constexpr (Config.grouped != Grouped::none && Output.rows != Span::one) {
      tile.origin.row = tile.down * kScaleBlock;
      tile.rows = kScaleBlock;
    }
    if constexpr (!Output.transposed) {
      u8* const first = element_at<u8>(data, tile.origin.moved(row_, column_));
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        store_bytes(first + i * data.row_stride, data.column_stride, row_ + i < tile.rows ? tile.columns - column_ : 0,
                    round_octet<Output.type>([&](int column) { return value(i, column); }));
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        arch::store_shared(TransposedTile::address(row_, column_ + i),
                           round_octet<Output.type>([&](int row) { return value(row, i); }));
      }
      arch::sync_block();
      constexpr int kWordsPerLine = kScaleBlock / 16;
      const int row = arch::thread_index() % kWordsPerLine * 16;
      RADDLE_UNROLL
      for (int line = 0; line < kScaleBlock; line += kQuantizeThreads / kWordsPerLine) {
        const int column = line + arch::thread_index() / kWordsPerLine;
        store_bytes(element_at<u8>(data, tile.origin.moved(row, column)), data.row_stride,
                    column < tile.columns ? tile.rows - row : 0,
                    arch::load_shared<Vector<u32, 4>>(TransposedTile::address(row, column)));
      }
      arch::sync_block();
    }
  }

  /// The scales of blocks that span tiles, some of which may have no tile at all.
  template <const QuantizedConfig& Output>
  RADDLE_DEVICE void publish(const QuantizedParams& output) const {
    if constexpr (!kMeasures && Output.spans_tiles()) {
      for (i64 index = i64{arch::block_index()} * kQuantizeThreads + arch::thread_index(); index < output.peak_count;
           index += i64{arch::block_count()} * kQuantizeThreads) {
        const auto along = static_cast<u32>(index % output.peaks_per_matrix);
        const TileOrigin place{Output.rows == Span::one ? along : 0, Output.columns == Span::one ? along : 0,
                               static_cast<int>(index / output.peaks_per_matrix)};
        arch::store_global(element_at<float>(output.scales, place),
                           BlockScale<Output.type>(arch::load_global(output.peaks + index)).value());
      }
    }
  }

  const QuantizeParams& params_;
  int row_;  // of this thread's square, in the tile
  int column_;
};

}  // namespace raddle::detail
