// Copies an operand into lines that start on multiples of 16 bytes, which TMA and cp.async need.
//
// Contract: the source has any strides, and only its own elements are read. The target's rows are the source's, or its
// columns if the config swaps them. They are written in whole 16-byte words, so their padding is overwritten.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/geometry.cuh"
#include "kernels/params.cuh"
#include "kernels/tile/layouts.cuh"

namespace raddle::detail {

using Word = Vector<u32, 4>;

/// 16 bytes' worth of neighbours in a row of the source, wherever they start. Making one starts its loads and get()
/// takes their results, so that a thread can have several in flight.
template <class Element>
class SourceWord {
 public:
  static constexpr u32 kElements = 16 / sizeof(Element);

  SourceWord() = default;

  RADDLE_DEVICE SourceWord(const RepackParams& params, int batch, u32 row, u32 column)
      : first_(static_cast<const Element*>(params.source.data) +
               (batch * params.source.batch_stride + row * params.source.row_stride +
                column * params.source.column_stride)),
        count_(row < params.rows && column < params.columns ? smaller(kElements, params.columns - column) : 0) {
    // The two aligned words around it, if they lie within the row.
    const u32 before = offset() / sizeof(Element);
    by_words_ = params.source.column_stride == 1 && count_ > 0 && column >= before &&
                column - before + (before == 0 ? 1 : 2) * kElements <= params.columns;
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
    return __builtin_bit_cast(Word, elements);
  }

  const Element* first_ = nullptr;
  u32 count_ = 0;
  bool by_words_ = false;
  Word low_{};
  Word high_{};
};

template <const KernelConfig& Config>
class Repack {
 public:
  RADDLE_DEVICE explicit Repack(const RepackParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    for (auto index = static_cast<u32>(arch::block_index()); index < static_cast<u32>(params_.tiles);
         index += static_cast<u32>(arch::block_count())) {
      const int band = static_cast<int>(index) / params_.tiles_across;
      const Tile tile{band / params_.tiles_down, static_cast<u32>(band % params_.tiles_down),
                      static_cast<u32>(static_cast<int>(index) % params_.tiles_across)};
      if constexpr (Config.swap_ab) {
        transpose(tile);
      } else {
        copy(tile);
      }
    }
  }

 private:
  using Element = Bits<size_of(Config.input)>;
  using Source = SourceWord<Element>;

  static constexpr u32 kPerWord = Source::kElements;
  static constexpr u32 kSide = transpose_tile(Config.input);
  static constexpr u32 kWordsPerSide = kSide / kPerWord;
  /// The source's (row, column) in shared memory. A word's elements are read from neighbouring rows and neighbouring
  /// threads read neighbouring words, so the swizzle takes the index of the word from the row.
  static constexpr layout::SwizzledLayout kSquare =
      composition(layout::Swizzle(3, 4, kSide == 128 ? 7 : 6),
                  make_layout(tuple(kSide, kSide), tuple(kSide* size_of(Config.input), size_of(Config.input))));

  struct Tile {
    int batch;
    u32 down;
    u32 across;
  };

  /// The place, in a tile, of this thread's `i`th word.
  static RADDLE_DEVICE u32 word_index(u32 i) { return static_cast<u32>(arch::thread_index()) + i * kRepackThreads; }

  RADDLE_DEVICE void store(int batch, u32 row, u32 column, Word word) const {
    if (row >= (Config.swap_ab ? params_.columns : params_.rows)) return;
    if (column >= (Config.swap_ab ? params_.rows : params_.columns)) return;
    Element* const target = static_cast<Element*>(params_.target) +
                            (batch * params_.target_batch_stride + row * params_.target_pitch + column);
    arch::store_global(reinterpret_cast<Word*>(target), word);
  }

  RADDLE_DEVICE void copy(Tile tile) const {
    constexpr u32 kWords = kRepackThreads * kRepackWordsPerThread;
    const int bits = params_.word_bits;
    const auto row = [&](u32 i) { return tile.down * (kWords >> bits) + (word_index(i) >> bits); };
    const u32 column = ((tile.across << bits) + (word_index(0) & ((1U << bits) - 1))) * kPerWord;
    Source words[kRepackWordsPerThread];
    RADDLE_UNROLL
    for (u32 i = 0; i < kRepackWordsPerThread; ++i) words[i] = Source(params_, tile.batch, row(i), column);
    RADDLE_UNROLL
    for (u32 i = 0; i < kRepackWordsPerThread; ++i) store(tile.batch, row(i), column, words[i].get(params_));
  }

  RADDLE_DEVICE void transpose(Tile tile) const {
    constexpr u32 kCount = kSide * kWordsPerSide / kRepackThreads;
    const auto line = [](u32 i) { return word_index(i) / kWordsPerSide; };
    const u32 first = word_index(0) % kWordsPerSide * kPerWord;
    const auto address = [](u32 row, u32 column) {
      return arch::shared_base() + static_cast<u32>(at<kSquare>(row, column));
    };

    Source words[kCount];
    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) {
      words[i] = Source(params_, tile.batch, tile.down * kSide + line(i), tile.across * kSide + first);
    }
    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) arch::store_shared(address(line(i), first), words[i].get(params_));
    arch::sync_block();

    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; ++i) {
      Vector<Element, kPerWord> elements;
      RADDLE_UNROLL
      for (u32 e = 0; e < kPerWord; ++e) elements.values[e] = arch::load_shared<Element>(address(first + e, line(i)));
      store(tile.batch, tile.across * kSide + line(i), tile.down * kSide + first, __builtin_bit_cast(Word, elements));
    }
    arch::sync_block();  // before the next tile overwrites this one
  }

  const RepackParams& params_;
};

}  // namespace raddle::detail
