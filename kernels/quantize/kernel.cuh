// Quantises to fp8, a tile of 128 x 128 at a time, into one output or two: each with its own blocks and its own order.
// Blocks that span tiles take an earlier pass, which finds their maxima.
//
// Contract: any strides are safe; the source is read fastest along aligned rows. The measuring pass follows the clear
// kernel. A grouped quantiser follows the table kernel: groups divide the rows of one matrix, and a tile is a block of
// one group. An output whose blocks span rows then has each group padded with zeros to whole blocks. In any
// other, rows of no group are zeroed. Gathered rows are aligned, and a multiple of 8 long.
#pragma once

#include "kernels/lib/schedule/group_search.cuh"
#include "kernels/quantize/tile_quantizer.cuh"

namespace raddle::detail {

template <const QuantizeConfig& Config>
class Quantize {
 public:
  RADDLE_DEVICE explicit Quantize(const QuantizeParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const auto tiles = static_cast<u32>(params_.tiles);
    for (auto index = static_cast<u32>(arch::block_index()); index < tiles;
         index += static_cast<u32>(arch::block_count())) {
      // The passes go opposite ways, so that the second starts on what the first left in L2.
      const Tile tile = find_tile(static_cast<int>(Config.measures() ? tiles - 1 - index : index));
      Square<Config.input> square = Config.gathers ? gather(tile) : load(tile);
      TileQuantizer<Config>::run(square, tile, params_.first, params_.second);
    }
    clear_rest<First::kOutput>(params_.first);
    clear_rest<Second::kOutput>(params_.second);
    publish<First::kOutput>(params_.first);
    publish<Second::kOutput>(params_.second);
  }

 private:
  using Source = Vector8<Config.input>;
  using Tile = SourceTile;
  using First = TileScales<Config, 0>;
  using Second = TileScales<Config, 1>;

  [[nodiscard]] RADDLE_DEVICE Tile find_tile(int index) const {
    const int band = index / params_.tiles_across;
    const auto down = static_cast<u32>(band % params_.tiles_down);
    // Gathered rows are read several times, so tiles go down one strip of them, which stays in L2, before the next.
    const int strip = Config.gathers ? band / params_.tiles_down * params_.tiles_across.value() : 0;
    const u32 column = static_cast<u32>(strip + index % params_.tiles_across) * kScaleBlock;
    const auto columns = static_cast<int>(params_.columns - column);
    if constexpr (Config.grouped) {
      const GroupEntry block = find_block(params_.blocks, down);
      return {{block.begin, column, 0}, static_cast<int>(block.end - block.begin), columns, down, block.group};
    }
    const TileOrigin origin{down * kScaleBlock, column, band / params_.tiles_down};
    return {origin, static_cast<int>(params_.rows - origin.row), columns, down, origin.batch};
  }

  [[nodiscard]] RADDLE_DEVICE Square<Config.input> load(const Tile& tile) const {
    const Strided<const void>& source = params_.source;
    const auto* const first =
        element_at<const typename Source::Element>(source, tile.origin.moved(square_row(), square_column()));
    const int rows = tile.rows - square_row();
    const int count = tile.columns - square_column();
    Square<Config.input> square;
    if (Source::are_words(first, source.column_stride, source.row_stride, count)) {
      RADDLE_UNROLL
      for (int i = 0; i < kVectorWidth; ++i) {
        if (i < rows) square.rows[i].load_words(first + i * source.row_stride);
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kVectorWidth; ++i) {
        square.rows[i].gather(first + i * source.row_stride, source.column_stride, i < rows ? count : 0);
      }
    }
    return square;
  }

  [[nodiscard]] RADDLE_DEVICE Square<Config.input> gather(const Tile& tile) const {
    const TileOrigin first = tile.origin.moved(square_row(), square_column());
    const int rows = tile.rows - square_row();
    int sources[kVectorWidth];
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i)
      sources[i] = i < rows ? arch::load_global(params_.source_of_row + first.row + i) : 0;
    Square<Config.input> square;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      square.rows[i] = Source::template load<true>(params_.source, {static_cast<u32>(sources[i]), first.column},
                                                   i < rows ? tile.columns - square_column() : 0);
    }
    return square;
  }

  /// The rows before the first group and after the last. Half a warp takes a row, 128 columns at a time.
  template <const QuantizedConfig& Output>
  RADDLE_DEVICE void clear_rest(const QuantizedParams& output) const {
    if constexpr (Config.grouped && is_fp8(Output.type) && Output.rows == Span::one && !Config.measures()) {
      constexpr int kRowsAtOnce = kQuantizeThreads / kSquaresAcross;
      const GroupTable& table = params_.blocks;
      const u32 head = arch::load_global(&table.entries->begin);
      const u32 tail = arch::load_global(&table.entries[max(table.entry_count - 2, 0)].end);
      RADDLE_NO_UNROLL
      for (i64 index = i64{arch::block_index()} * kRowsAtOnce + arch::thread_index() / kSquaresAcross;
           index < params_.rows - (tail - head); index += i64{arch::block_count()} * kRowsAtOnce) {
        const auto row = static_cast<u32>(index < head ? index : index + (tail - head));
        RADDLE_NO_UNROLL
        for (auto column = static_cast<u32>(square_column()); column < params_.columns; column += kScaleBlock) {
          store_bytes(element_at<u8>(output.data, {row, column}), output.data.column_stride,
                      count_from(column, params_.columns), VectorBytes{});
          if (!Output.spans_tiles() && square_column() == 0) {
            arch::store_global(element_at<float>(output.scales, {row, column / kScaleBlock}), kLeastScale);
          }
        }
      }
    }
  }

  /// The scales of blocks that span tiles, some of which may have no tile at all.
  template <const QuantizedConfig& Output>
  RADDLE_DEVICE void publish(const QuantizedParams& output) const {
    if constexpr (!Config.measures() && Output.spans_tiles()) {
      for (i64 index = i64{arch::block_index()} * kQuantizeThreads + arch::thread_index(); index < output.amax_count;
           index += i64{arch::block_count()} * kQuantizeThreads) {
        const auto along = static_cast<u32>(index % output.amaxes_per_matrix);
        const TileOrigin place{Output.rows == Span::one ? along : 0, Output.columns == Span::one ? along : 0,
                               static_cast<int>(index / output.amaxes_per_matrix)};
        arch::store_global(element_at<float>(output.scales, place),
                           BlockScale<Output.type>(arch::load_global(output.amaxes + index)).value());
      }
    }
  }

  const QuantizeParams& params_;
};

}  // namespace raddle::detail
