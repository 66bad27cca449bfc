// Eight neighbours in a row of f16, bf16 or f32, in a thread's registers.
#pragma once

#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

inline constexpr int kVectorWidth = 8;

/// It starts as zeros. Wherever it takes a `count` of elements, that may be more than eight.
template <DType Type>
class Vector8 {
 public:
  using Element = Bits<size_of(Type)>;
  using Word = Vector<u32, 4>;
  static constexpr int kPerPart = 4 / size_of(Type);

  Vector8() = default;
  RADDLE_DEVICE explicit Vector8(Word word) : words_{word} {}

  /// Of what `value` gives for each index.
  template <class Value>
  static RADDLE_DEVICE Vector8 rounded(Value value) {
    Vector8 vec;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; i += kPerPart) {
      if constexpr (Type == DType::f32) {
        vec.part(i) = __builtin_bit_cast(u32, value(i));
      } else {
        vec.part(i) = arch::pack_pair<Type>(value(i), value(i + 1));
      }
    }
    return vec;
  }

  /// Whether the vectors at `first` and `ld` apart can move in whole words.
  static RADDLE_DEVICE bool are_words(const Element* first, i64 step, i64 ld, int count) {
    return step == 1 && count >= kVectorWidth &&
           ((reinterpret_cast<u64>(first) | static_cast<u64>(ld) * sizeof(Element)) & 15) == 0;
  }

  RADDLE_DEVICE void load_words(const Element* first) {
    RADDLE_UNROLL
    for (int i = 0; i < kWords; ++i) words_[i] = arch::load_global(reinterpret_cast<const Word*>(first) + i);
  }

  RADDLE_DEVICE void gather(const Element* first, i64 step, int count) {
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i, first += step) {
      if (i < count) part(i) |= u32{arch::load_global(first)} << i % kPerPart * 16;
    }
  }

  /// `Whole` promises that a vector which has any element can move in words.
  template <bool Whole = false, class Void>
  static RADDLE_DEVICE Vector8 load(const Strided<Void>& matrix, TileOrigin place, int count) {
    const Element* const first = element_at<const Element>(matrix, place);
    Vector8 vec;
    if (Whole ? count > 0 : are_words(first, matrix.column_stride, 0, count)) {
      vec.load_words(first);
    } else if constexpr (!Whole) {
      vec.gather(first, matrix.column_stride, count);
    }
    return vec;
  }

  template <bool Whole = false>
  RADDLE_DEVICE void store(const Strided<void>& matrix, TileOrigin place, int count) const {
    Element* first = element_at<Element>(matrix, place);
    if (Whole ? count > 0 : are_words(first, matrix.column_stride, 0, count)) {
      RADDLE_UNROLL
      for (int i = 0; i < kWords; ++i) arch::store_global(reinterpret_cast<Word*>(first) + i, words_[i]);
    } else if constexpr (!Whole) {
      RADDLE_UNROLL
      for (int i = 0; i < kVectorWidth; ++i, first += matrix.column_stride) {
        if (i < count) arch::store_global(first, bits(i));
      }
    }
  }

  [[nodiscard]] RADDLE_DEVICE float operator[](int i) const { return widen<Type>(bits(i)); }

  /// The 32 bits that hold an element.
  RADDLE_DEVICE u32& part(int i) { return words_[i / kPerWord][i % kPerWord / kPerPart]; }
  [[nodiscard]] RADDLE_DEVICE u32 part(int i) const { return words_[i / kPerWord][i % kPerWord / kPerPart]; }

 private:
  static constexpr int kPerWord = 4 * kPerPart;
  static constexpr int kWords = kVectorWidth / kPerWord;

  [[nodiscard]] RADDLE_DEVICE Element bits(int i) const { return static_cast<Element>(part(i) >> i % kPerPart * 16); }

  Word words_[kWords]{};
};

}  // namespace raddle::detail
