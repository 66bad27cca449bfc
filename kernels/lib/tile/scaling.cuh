// How kernels find a block's scale, and turn its elements into fp8.
#pragma once

#include "kernels/lib/tile/vector8.cuh"

namespace raddle::detail {

using VectorBytes = Vector<u32, 2>;

inline constexpr float kLeastScale = 0x1p-126F;

/// The scale of a block whose largest finite magnitude is `amax`. It is a normal number, and so is its reciprocal.
template <DType Type>
class alignas(8) BlockScale {
 public:
  BlockScale() = default;

  RADDLE_DEVICE explicit BlockScale(u32 amax)
      : value_(max(arch::divide(__builtin_bit_cast(float, amax), largest_finite(Type)), kLeastScale)),
        reciprocal_(arch::divide(1, value_)) {}

  [[nodiscard]] RADDLE_DEVICE float value() const { return value_; }

  /// x / value(), rounded as a division rounds it, in a third of the time. Infinity comes out as NaN.
  [[nodiscard]] RADDLE_DEVICE float apply(float x) const {
    const float guess = arch::multiply(x, reciprocal_);
    return arch::multiply_add(arch::multiply_add(guess, value_, -x), -reciprocal_, guess);
  }

  /// Of a word of two 16-bit elements.
  template <DType Source>
  [[nodiscard]] RADDLE_DEVICE u32 quantize_pair(u32 pair) const {
    return arch::pack_pair<Type>(apply(widen<Source>(static_cast<u16>(pair))), apply(widen_high<Source>(pair)));
  }

 private:
  float value_;
  float reciprocal_;
};

/// `value` gives each of the eight, scaled.
template <DType Type, class Value>
RADDLE_DEVICE VectorBytes round_vector(Value value) {
  const auto pair = [&](int i) { return arch::pack_pair<Type>(value(i), value(i + 1)); };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

/// Stores the first `count` bytes, which may be more than there are, `step` apart.
template <class Words>
RADDLE_DEVICE void store_bytes(u8* target, i64 step, int count, Words words) {
  constexpr int kBytes = sizeof(Words);
  if (step == 1 && count >= kBytes && reinterpret_cast<u64>(target) % kBytes == 0) {
    return arch::store_global(reinterpret_cast<Words*>(target), words);
  }
  RADDLE_UNROLL
  for (int word = 0; word < kBytes / 4; ++word) {
    u32 bits = words[word];
    RADDLE_NO_UNROLL
    for (int i = 4 * word; i < min(count, 4 * word + 4); ++i, bits >>= 8) {
      arch::store_global(target + i * step, static_cast<u8>(bits));
    }
  }
}

/// The largest finite magnitudes among some words, for each place in a word. They come as the bits of an f32.
template <DType Type>
class WordAmaxes {
 public:
  RADDLE_DEVICE void raise(u32 word) { bits_ = arch::raise_amaxes<Type>(bits_, word); }
  RADDLE_DEVICE void raise(const Vector8<Type>& vec) {
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; i += kPlaces) raise(vec.part(i));
  }

  [[nodiscard]] RADDLE_DEVICE u32 at(int place) const {
    return __builtin_bit_cast(u32, widen<Type>(static_cast<Bits<size_of(Type)>>(bits_ >> 16 * place))) & 0x7fffffff;
  }
  [[nodiscard]] RADDLE_DEVICE u32 overall() const { return max(at(0), at(kPlaces - 1)); }

 private:
  static constexpr int kPlaces = Vector8<Type>::kPerPart;

  u32 bits_ = 0;
};

/// Eight elements of a row in e4m3, under a scale for each 128.
class QuantizedVector {
 public:
  /// The whole warp calls this, and each half of it has one block.
  template <DType Type>
  RADDLE_DEVICE explicit QuantizedVector(const Vector8<Type>& values) {
    WordAmaxes<Type> amaxes;
    amaxes.raise(values);
    const BlockScale<DType::e4m3> scale(largest_among_lanes<1, kScaleBlock / kVectorWidth>(amaxes.overall()));
    scale_ = scale.value();
    bytes_ = round_vector<DType::e4m3>([&](int i) { return scale.apply(values[i]); });
  }

  RADDLE_DEVICE void store(const Strided<void>& data, const Strided<void>& scales, TileOrigin place, int count) const {
    store_bytes(element_at<u8>(data, place), data.column_stride, count, bytes_);
    if (count > 0 && place.column % kScaleBlock == 0) {
      arch::store_global(element_at<float>(scales, {place.row, place.column / kScaleBlock}), scale_);
    }
  }

 private:
  VectorBytes bytes_;
  float scale_;
};

}  // namespace raddle::detail
