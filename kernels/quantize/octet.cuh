// Eight neighbours in a row of a quantiser's source, and how they become fp8.
#pragma once

#include "kernels/geometry.cuh"
#include "kernels/tile/elements.cuh"

namespace raddle::detail {

inline constexpr int kOctet = 8;
using OctetBytes = Vector<u32, 2>;

/// The scale of a block whose largest finite magnitude is `peak`. It is a normal number, and so is its reciprocal.
template <DType Type>
class BlockScale {
 public:
  BlockScale() = default;

  RADDLE_DEVICE explicit BlockScale(u32 peak)
      : value_(larger(arch::divide(__builtin_bit_cast(float, peak), largest_finite(Type)), 0x1p-126F)),
        reciprocal_(arch::divide(1, value_)) {}

  [[nodiscard]] RADDLE_DEVICE float value() const { return value_; }

  /// x / value(), rounded as a division rounds it, in a third of the time. Infinity comes out as NaN.
  [[nodiscard]] RADDLE_DEVICE float apply(float x) const {
    const float guess = arch::multiply(x, reciprocal_);
    return arch::multiply_add(arch::multiply_add(guess, value_, -x), -reciprocal_, guess);
  }

 private:
  float value_;
  float reciprocal_;
};

/// `value` gives each of the eight, scaled.
template <DType Type, class Value>
RADDLE_DEVICE OctetBytes round_octet(Value value) {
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
    for (int i = 4 * word; i < smaller(count, 4 * word + 4); ++i, bits >>= 8) {
      arch::store_global(target + i * step, static_cast<u8>(bits));
    }
  }
}

template <DType Type>
class Octet {
 public:
  using Element = Bits<size_of(Type)>;

  /// Whether load_words() can take the octets at `first` and `pitch` apart.
  static RADDLE_DEVICE bool are_words(const Element* first, i64 step, i64 pitch, int count) {
    return step == 1 && count >= kOctet &&
           ((reinterpret_cast<u64>(first) | static_cast<u64>(pitch) * sizeof(Element)) & 15) == 0;
  }

  RADDLE_DEVICE void load_words(const Element* first) {
    RADDLE_UNROLL
    for (int i = 0; i < kWords; ++i) words_[i] = arch::load_global(reinterpret_cast<const Word*>(first) + i);
  }

  /// The first `count`, which may be more than eight. The rest stay zeros.
  RADDLE_DEVICE void gather(const Element* first, i64 step, int count) {
    RADDLE_UNROLL
    for (int i = 0; i < kOctet; ++i, first += step) {
      if (i < count)
        words_[i / kPerWord][i % kPerWord / kPerPart] |= u32{arch::load_global(first)} << i % kPerPart * 16;
    }
  }

  [[nodiscard]] RADDLE_DEVICE float operator[](int i) const {
    return widen<Type>(static_cast<Element>(words_[i / kPerWord][i % kPerWord / kPerPart] >> i % kPerPart * 16));
  }

  /// The larger of `peak` and the magnitude of element `i`, if that is finite.
  [[nodiscard]] RADDLE_DEVICE float raised(float peak, int i) const {
    const float x = (*this)[i];
    return arch::raise_peak(peak, arch::multiply_add(x, 0.0F, x));
  }

  [[nodiscard]] RADDLE_DEVICE float raised(float peak) const {
    RADDLE_UNROLL
    for (int i = 0; i < kOctet; ++i) peak = raised(peak, i);
    return peak;
  }

 private:
  using Word = Vector<u32, 4>;
  static constexpr int kPerPart = 4 / size_of(Type);
  static constexpr int kPerWord = 4 * kPerPart;
  static constexpr int kWords = kOctet / kPerWord;

  Word words_[kWords]{};
};

/// The largest of `peak` in a block of `Threads`. It takes a word of shared memory for each warp.
template <int Threads>
RADDLE_DEVICE u32 largest_in_block(float peak) {
  const auto address = [](int warp) { return arch::shared_base() + static_cast<u32>(warp) * 4; };
  u32 bits = largest_among_lanes(__builtin_bit_cast(u32, peak));
  if (arch::thread_index() % kWarpSize == 0) arch::store_shared(address(arch::thread_index() / kWarpSize), bits);
  arch::sync_block();
  RADDLE_UNROLL
  for (int warp = 0; warp < Threads / kWarpSize; ++warp) bits = larger(bits, arch::load_shared<u32>(address(warp)));
  arch::sync_block();
  return bits;
}

}  // namespace raddle::detail
