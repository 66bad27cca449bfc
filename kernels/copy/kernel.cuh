// Copies between two strided layouts, bit for bit: for the caller, or to give an operand the aligned lines that TMA and
// cp.async need.
//
// Contract: the source has any strides, and only its own elements are read. The target's rows are the source's, or its
// columns if the config swaps them. If the config says that the target is aligned, its rows start on multiples of 16
// bytes and are written in whole such words, so their padding is overwritten. A grouped repack is of fp8, and follows
// the table kernel. Groups divide the target's rows, and each is padded with zeros to whole blocks. The
// target of a split is aligned.
#pragma once

#include "kernels/copy/params.cuh"
#include "kernels/lib/schedule/group_search.cuh"
#include "kernels/lib/tile/layouts.cuh"
#include "kernels/lib/tile/split.cuh"

namespace raddle::detail {

using Word = Vector<u32, 4>;

/// One matrix of the source, as far as a tile may read it.
struct SourceMatrix {
  const void* data;
  u32 rows;
  u32 columns;
};

/// 16 bytes' worth of neighbours in a row of the source, wherever they start. Making one starts its loads and get()
/// takes their results, so that a thread can have several in flight.
template <class Element>
class SourceWord {
 public:
  static constexpr u32 kElements = 16 / sizeof(Element);

  SourceWord() = default;

  RADDLE_DEVICE SourceWord(const RepackParams& params, SourceMatrix matrix, u32 row, u32 column)
      : first_(static_cast<const Element*>(matrix.data) +
               (row * params.source.row_stride + column * params.source.column_stride)),
        count_(row < matrix.rows && column < matrix.columns ? min(kElements, matrix.columns - column) : 0) {
    // The two aligned words around it, if they lie within the row.
    const u32 before = offset() / sizeof(Element);
    by_words_ = params.source.column_stride == 1 && count_ > 0 && column >= before &&
                column - before + (before == 0 ? 1 : 2) * kElements <= matrix.columns;
    const auto* const aligned = reinterpret_cast<const Word*>(first_ - before);
    if (by_words_) low_ = arch::load_global(aligned);
    if (by_words_ && before != 0) high_ = arch::load_global(aligned + 1);
  }

  /// Zeros past the source's edges.
  [[nodiscard]] RADDLE_DEVICE Word get(const RepackParams& params) const {
    return by_words_ ? shifted() : gathered(params.source.column_stride);
  }

 private:
  [[nodiscard]] RADDLE_DEVICE u32 offset() const { return static_cast<u32>(reinterpret_cast<u64>(first_) % 16); }

  /// In three moves (8 bytes, 4 bytes, the rest), since registers cannot be indexed at run time.
  [[nodiscard]] RADDLE_DEVICE Word shifted() const {
    u32 words[8] = {low_[0], low_[1], low_[2], low_[3], high_[0], high_[1], high_[2], high_[3]};
    RADDLE_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = (offset() & 8) != 0 ? words[i + 2] : words[i];
    RADDLE_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = (offset() & 4) != 0 ? words[i + 1] : words[i];
    Word result;
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) result[i] = static_cast<u32>((u64{words[i + 1]} << 32 | words[i]) >> offset() % 4 * 8);
    return result;
  }

  [[nodiscard]] RADDLE_DEVICE Word gathered(i64 stride) const {
    Vector<Element, kElements> elements{};
    RADDLE_UNROLL
    for (u32 i = 0; i < kElements; ++i) {
      if (i < count_) elements.values[i] = arch::load_global(first_ + i * stride);
    }
    return bit_cast<Word>(elements);
  }

  const Element* first_ = nullptr;
  u32 count_ = 0;
  bool by_words_ = false;
  Word low_{};
  Word high_{};
};

template <const RepackConfig& Config>
class Repack {
 public:
  RADDLE_DEVICE explicit Repack(const RepackParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    for (auto index = static_cast<u32>(arch::block_index()); index < static_cast<u32>(params_.tiles);
         index += static_cast<u32>(arch::block_count())) {
      const Tile tile = find_tile(static_cast<int>(index));
      if constexpr (Config.transposes) {
        transpose(tile);
      } else {
        copy(tile);
      }
    }
  }

 private:
  using Element = Bits<size_of(Config.type)>;
  using Target = Conditional<Config.splits, u16, Element>;
  using Source = SourceWord<Element>;
  using Elements = Vector<Element, Source::kElements>;

  static constexpr u32 kPerWord = Source::kElements;
  static constexpr u32 kSide = transpose_tile(Config.type);
  static constexpr u32 kWordsPerSide = kSide / kPerWord;
  /// The source's (row, column) in shared memory. A word's elements are read from neighbouring rows and neighbouring
  /// threads read neighbouring words, so the swizzle takes the index of the word from the row.
  static constexpr layout::SwizzledLayout kSquare =
      composition(layout::Swizzle(3, 4,
                                  kSide == 128  ? 7
                                  : kSide == 64 ? 6
                                                : 5),
                  make_layout(tuple(kSide, kSide), tuple(kSide* size_of(Config.type), size_of(Config.type))));

  static constexpr u32 kPlainWords = kRepackThreads * kRepackWordsPerThread;

  struct Tile {
    SourceMatrix source;
    u32 row;  // of its first element, in the source
    u32 column;
    Target* target;  // the matrix
    u32 line;        // of its first element, in the target
    u32 element;
  };

  [[nodiscard]] RADDLE_DEVICE Tile find_tile(int index) const {
    const int band = index / params_.tiles_across;
    const auto across = static_cast<u32>(index % params_.tiles_across);
    const auto down = static_cast<u32>(band % params_.tiles_down);
    const auto* source = static_cast<const Element*>(params_.source.data);
    auto* target = static_cast<Target*>(params_.target.data);
    int outer = band / params_.tiles_down;
    RADDLE_NO_UNROLL
    for (int axis = 0; axis < params_.outer_count; ++axis) {
      const OuterAxis& along = params_.outer[axis];
      source += outer % along.extent * along.source_stride;
      target += outer % along.extent * along.target_stride;
      outer = outer / along.extent;
    }
    const u32 row = Config.transposes ? down * kSide : down * (kPlainWords >> params_.word_bits);
    const u32 column = Config.transposes ? across * kSide : (across << params_.word_bits) * kPerWord;
    Tile tile{{source, params_.rows, params_.columns}, row, column, target, Config.transposes ? column : row,
              Config.transposes ? row : column};
    if constexpr (Config.pads_groups) {
      const GroupEntry block = find_block(params_.blocks, Config.transposes ? down : across);
      (Config.transposes ? tile.row : tile.column) = block.begin;
      (Config.transposes ? tile.source.rows : tile.source.columns) = block.end;
    }
    return tile;
  }

  /// The place, in a tile, of this thread's `i`th word.
  static RADDLE_DEVICE u32 word_index(u32 i) { return static_cast<u32>(arch::thread_index()) + i * kRepackThreads; }

  /// `line` and `element` count from the tile's first.
  RADDLE_DEVICE void store(const Tile& tile, u32 line, u32 element, Word word) const {
    line += tile.line;
    element += tile.element;
    const u32 length = Config.transposes ? params_.rows : params_.columns;
    if (line >= (Config.transposes ? params_.columns : params_.rows)) return;
    if (!Config.pads_groups && element >= length) return;
    const i64 step = Config.whole_words ? 1 : params_.target.column_stride;
    Target* const target = tile.target + (line * params_.target.row_stride + element * step);
    if constexpr (Config.splits) {
      store_parts(target, bit_cast<Vector<float, 4>>(word));
    } else if (Config.whole_words ||
               (step == 1 && reinterpret_cast<u64>(target) % 16 == 0 && element + kPerWord <= length)) {
      arch::store_global(reinterpret_cast<Word*>(target), word);
    } else {
      const auto elements = bit_cast<Elements>(word);
      RADDLE_UNROLL
      for (u32 i = 0; i < kPerWord; ++i) {
        if (element + i < length) arch::store_global(target + i * step, elements.values[i]);
      }
    }
  }

  RADDLE_DEVICE void store_parts(u16* target, Vector<float, 4> values) const {
    const SplitPair left(values[0], values[1]);
    const SplitPair right(values[2], values[3]);
    RADDLE_UNROLL
    for (int part = 0; part < kSplitParts; ++part, target += params_.target.batch_stride) {
      arch::store_global(reinterpret_cast<Vector<u32, 2>*>(target), {left.parts[part], right.parts[part]});
    }
  }

  RADDLE_DEVICE void copy(const Tile& tile) const {
    const int bits = params_.word_bits;
    const auto row = [&](u32 i) { return word_index(i) >> bits; };
    const auto column = [&](u32 i) { return (word_index(i) & ((1U << bits) - 1)) * kPerWord; };
    Source words[kRepackWordsPerThread];
    RADDLE_UNROLL
    for (u32 i = 0; i < kRepackWordsPerThread; ++i) {
      words[i] = Source(params_, tile.source, tile.row + row(i), tile.column + column(i));
    }
    RADDLE_UNROLL
    for (u32 i = 0; i < kRepackWordsPerThread; ++i) store(tile, row(i), column(i), words[i].get(params_));
  }

  RADDLE_DEVICE void transpose(const Tile& tile) const {
    constexpr u32 kCount = kSide * kWordsPerSide / kRepackThreads;
    const auto line = [](u32 i) { return word_index(i) / kWordsPerSide; };
    const u32 first = word_index(0) % kWordsPerSide * kPerWord;
    const auto address = [](u32 row, u32 column) {
      return arch::shared_base() + static_cast<u32>(at<kSquare>(row, column));
    };

    Source words[kCount];
    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) {
      words[i] = Source(params_, tile.source, tile.row + line(i), tile.column + first);
    }
    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) arch::store_shared(address(line(i), first), words[i].get(params_));
    arch::sync_block();

    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) {
      Elements elements;
      RADDLE_UNROLL
      for (u32 e = 0; e < kPerWord; ++e) elements.values[e] = arch::load_shared<Element>(address(first + e, line(i)));
      store(tile, line(i), first, bit_cast<Word>(elements));
    }
    arch::sync_block();  // before the next tile overwrites this one
  }

  const RepackParams& params_;
};

}  // namespace raddle::detail
