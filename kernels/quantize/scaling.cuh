// How the quantisers find a block's scale, and turn its elements into fp8.
#pragma once

#include "kernels/geometry.cuh"
#include "kernels/tile/octet.cuh"

namespace raddle::detail {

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

/// The larger of `peak` and |x|, if that is finite.
RADDLE_DEVICE float raised(float peak, float x) { return arch::raise_peak(peak, arch::multiply_add(x, 0.0F, x)); }

template <DType Type>
RADDLE_DEVICE float raised(float peak, const Octet<Type>& octet) {
  RADDLE_UNROLL
  for (int i = 0; i < kOctet; ++i) peak = raised(peak, octet[i]);
  return peak;
}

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
