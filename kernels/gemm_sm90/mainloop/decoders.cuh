// A small decoder for each format. It turns a pair of a thread's codes into the values that they stand for, exactly, in
// the type kType. `words` are those of one step, and `zero` is the zero point of the pair's row.
#pragma once

#include "kernels/lib/packed/coding.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

constexpr u32 twice(u32 half) { return half * 0x10001; }
/// In f16 or bf16.
constexpr u32 power_of_two(DType type, u32 exponent) {
  return type == DType::f16 ? (15 + exponent) << 10 : (127 + exponent) << 7;
}

template <DType Type>
RADDLE_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  return arch::multiply_add_pairs<Type>(a, b, twice(0x8000));  // adding -0 changes nothing
}

/// A small integer in the low bits of this number adds itself to it: it is 1024 in f16, and 128 in bf16.
constexpr u32 integer_base(DType type) { return power_of_two(type, type == DType::f16 ? 10 : 7); }

template <DType Type>
RADDLE_DEVICE u32 subtract_zero_point(u32 based, u32 zero) {
  return arch::multiply_add_pairs<Type>(based, twice(power_of_two(Type, 0)), twice(0x8000 | integer_base(Type) | zero));
}

template <DType Input>
struct Int4Decoder {
  static constexpr DType kType = Input;

  [[nodiscard]] RADDLE_DEVICE u32 decode(const u32* words, int pair, u32 zero) const {
    return subtract_zero_point<kType>(arch::mask_and_set(words[0] >> 4 * pair, twice(0xf), twice(integer_base(kType))),
                                      zero);
  }
};

/// bf16 has one bit too few for a byte.
struct Int8Decoder {
  static constexpr DType kType = DType::f16;

  [[nodiscard]] RADDLE_DEVICE u32 decode(const u32* words, int pair, u32 zero) const {
    return subtract_zero_point<kType>(
        arch::pick_bytes(words[pair / 2], integer_base(kType), pair % 2 == 0 ? 0x5150 : 0x5352), zero);
  }
};

struct Fp8Decoder {
  static constexpr DType kType = DType::f16;

  [[nodiscard]] RADDLE_DEVICE u32 decode(const u32* words, int pair, u32 /*zero*/) const {
    return arch::widen_fp8_pair<DType::e4m3>(static_cast<u16>(words[pair / 2] >> pair % 2 * 16));
  }
};

/// A code's two bits of exponent become the lowest of the wider type's. A power of two then makes up for the bias.
template <DType Input>
struct E2m1Decoder {
  static constexpr DType kType = Input;
  static constexpr u32 kBias = kType == DType::f16 ? 14 : 126;

  [[nodiscard]] RADDLE_DEVICE u32 decode(const u32* words, int pair, u32 /*zero*/) const {
    return multiply_pairs<kType>(biased(words, pair), twice(power_of_two(kType, kBias)));
  }

  /// The values over 2^kBias.
  static RADDLE_DEVICE u32 biased(const u32* words, int pair) {
    constexpr int kMagnitudeBit = kType == DType::f16 ? 9 : 6;
    const int low = pair % 2 * 4;
    const u32 codes = words[0] >> pair / 2 * 8 & twice(0xfU << low);
    // In bf16 the two copies do not overlap, so one multiplication makes both.
    const u32 copies = kType == DType::f16 ? codes << (12 - low) | codes << (kMagnitudeBit - low)
                                           : codes * (1U << (12 - low) | 1U << (kMagnitudeBit - low));
    return copies & twice(0x8000 | 7U << kMagnitudeBit);
  }
};

/// The warp's lanes are the table, twice over, so a shuffle looks a code up whatever the bit above it.
class Nf4Decoder {
 public:
  static constexpr DType kType = DType::f32;

  RADDLE_DEVICE Nf4Decoder() : own_(__builtin_bit_cast(int, nf4_value(static_cast<u32>(arch::thread_index() % 16)))) {}

  [[nodiscard]] RADDLE_DEVICE Vector<float, 2> decode(const u32* words, int pair, u32 /*zero*/) const {
    const auto value = [&](int bit) {
      return __builtin_bit_cast(float, arch::shuffle_by_low_bits(own_, words[0] >> bit));
    };
    return {value(4 * pair), value(4 * pair + 16)};
  }

 private:
  int own_;
};

template <WeightFormat Format, DType Input>
using DecoderOf =
    Conditional<Format == WeightFormat::int4, Int4Decoder<Input>,
                Conditional<Format == WeightFormat::int8, Int8Decoder,
                            Conditional<Format == WeightFormat::fp8, Fp8Decoder,
                                        Conditional<Format == WeightFormat::nf4, Nf4Decoder, E2m1Decoder<Input>>>>>;

}  // namespace raddle::detail
