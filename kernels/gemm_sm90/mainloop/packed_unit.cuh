// A thread's part of one unit of packed weights, from shared memory to the tensor cores' fragments. Each element is its
// exact value times its scale, rounded once, so it has the bits that expanding the weights gives.
#pragma once

#include "kernels/gemm_sm90/mainloop/config.cuh"
#include "kernels/gemm_sm90/mainloop/decoders.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class PackedUnit {
 public:
  using Decoder = DecoderOf<Config.packing.format, Config.input>;

  /// An e4m3 scale has room for most of e2m1's bias, which spares a multiplication. The fragments, which are still
  /// exact, then lack this power of two, and the sums get it.
  static constexpr u32 kDeferredExponent = !Config.packing.is_e2m1() || Config.packing.scale_type != ScaleType::e4m3 ? 0
                                           : Config.input == DType::f16                                              ? 7
                                                                        : 8;

  /// Where a thread's first codes, scales and zero points lie in a stage.
  struct Place {
    u32 codes;
    u32 scales;
    u32 zeros;
  };

  static RADDLE_DEVICE Place place_of(int first_row) {
    const int thread = arch::thread_index() % kWarpgroupSize;
    const int slot = kShared ? 0 : thread / 4 * 2;
    const auto kept = [](int offset) { return arch::opaque(static_cast<u32>(offset)); };
    const int records = kTile.records_of(first_row / kPanelRows);
    return {kept(kTile.codes_of(first_row / kPanelRows) + WeightCoding::word_offset(thread, 0)),
            kept(records + slot * kScaleBytes), kHasZeros ? kept(records + kZeros + slot) : 0};
  }

  /// Unit `index` of the consumer's panel `panel`.
  RADDLE_DEVICE void load(SharedAddress stage, Place place, int panel, int index) {
    RADDLE_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int offset = kTile.codes_of(panel) + index * kUnitBytes + WeightCoding::word_offset(0, 4 * chunk);
      codes_[chunk] = arch::load_shared<Vector<u32, 4>>(stage + place.codes + static_cast<u32>(offset));
    }
    RADDLE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const SharedAddress record = stage + static_cast<u32>(kTile.records_of(panel) - kTile.records_of(0) +
                                                            (index * kUnitColumns / kGroup + group) * kRecordBytes);
      scales_[group] = arch::load_shared<Scales>(record + place.scales);
      if constexpr (kHasZeros) zeros_[group] = arch::load_shared<u16>(record + place.zeros);
    }
  }

  /// The sums of the fragments' products, as those of the weights'.
  template <class Sums>
  static RADDLE_DEVICE Sums finished(Sums sums) {
    RADDLE_UNROLL
    for (auto& block : sums.values) {
      RADDLE_UNROLL
      for (float& sum : block) sum *= 1 << kDeferredExponent;
    }
    return sums;
  }

  /// The whole warp calls this. Under WGMMA it stays behind the wait before it, which frees the registers that it
  /// writes.
  [[nodiscard]] RADDLE_DEVICE Vector<u32, 4> fragment(const Decoder& decoder, int step) const {
    u32 words[kChunks];
    RADDLE_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      words[i] = codes_[step * kChunks / 4][(step * kChunks + i) % 4];
      if constexpr (!Config.multiplies_by_warp()) words[i] = arch::opaque(words[i]);
    }
    const int group = step * kStepColumns / kGroup;
    Vector<u32, 4> result;
    RADDLE_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const u32 zero = kHasZeros ? zeros_[group] >> pair % 2 * 8 & 0xff : kZeroCode;
      const int row = kShared ? 0 : pair % 2;
      if constexpr (kDeferredExponent != 0) {
        result[pair] = multiply_pairs<kInput>(
            Decoder::biased(words, pair),
            arch::spread_half(narrowed(scales_[group], Decoder::kBias - kDeferredExponent), row));
      } else {
        result[pair] = scaled(decoder.decode(words, pair, zero), scales_[group], row);
      }
    }
    return result;
  }

 private:
  static constexpr PackedTile kTile = packed_tile(Config, Config.pairs_halves);
  static constexpr DType kInput = Config.input;
  static constexpr ScaleType kScaleType = Config.packing.scale_type;
  static constexpr bool kHasZeros = Config.packing.has_zeros;
  static constexpr bool kShared = Config.packing.rows_share_scales;
  static constexpr u32 kZeroCode = Config.packing.zero_code();
  static constexpr int kChunks = Config.packing.step_words();
  static constexpr int kGroup = Config.packing.group;
  static constexpr int kGroups = ceil_div(kUnitColumns, kGroup);
  static constexpr int kUnitBytes = Config.packing.unit_bytes();
  static constexpr int kScaleBytes = Config.packing.scale_bytes();
  static constexpr int kRecordBytes = Config.packing.record_bytes();
  static constexpr int kZeros = Config.packing.zeros_offset();
  static constexpr bool kScalesAreInputs = kScaleType == (kInput == DType::f16 ? ScaleType::f16 : ScaleType::bf16);

  /// Of the thread's two rows.
  using Scales = Conditional<kScaleBytes == 4, Vector<float, 2>, Bits<2 * kScaleBytes>>;

  static RADDLE_DEVICE float scale_of(Scales scales, int row) {
    if constexpr (kScaleType == ScaleType::f32) {
      return scales[row];
    } else if constexpr (kScaleType == ScaleType::e8m0) {
      return e8m0_value(scales >> 8 * row & 0xff);
    } else if constexpr (kScaleType == ScaleType::e4m3) {
      return widened<DType::f16>(arch::widen_fp8_pair<DType::e4m3>(scales))[row];
    } else {
      return widened<(kScaleType == ScaleType::f16 ? DType::f16 : DType::bf16)>(scales)[row];
    }
  }

  template <DType Type>
  static RADDLE_DEVICE Vector<float, 2> widened(u32 pair) {
    return {widen<Type>(static_cast<u16>(pair)), widen_high<Type>(pair)};
  }

  /// Both rows' scales times 2^exponent, where the activations' type holds those.
  static RADDLE_DEVICE u32 narrowed(Scales scales, u32 exponent) {
    const float factor = __builtin_bit_cast(float, (127 + exponent) << 23);
    return arch::pack_pair<kInput>(scale_of(scales, 0) * factor, scale_of(scales, 1) * factor);
  }

  /// What follows from the scale alone is the same for many pairs, and the compiler works it out once.
  template <class Values>
  static RADDLE_DEVICE u32 scaled(Values values, Scales scales, int row) {
    const float scale = scale_of(scales, row);
    const auto both = [](float value) { return arch::pack_pair<kInput>(value, value); };
    const auto in_f32 = [scale](Vector<float, 2> wide) {
      return arch::pack_pair<kInput>(arch::multiply(wide[0], scale), arch::multiply(wide[1], scale));
    };
    if constexpr (Decoder::kType == DType::f32) {
      return in_f32(values);
    } else if constexpr (Decoder::kType == kInput && kScalesAreInputs) {
      return multiply_pairs<kInput>(values, arch::spread_half(scales, row));
    } else if constexpr (Decoder::kType == DType::bf16 && kScaleType == ScaleType::e8m0) {
      // As e8m0_value(), in both halves.
      const u32 pair = arch::max_pairs(arch::pick_bytes(scales, 0, 0x4140) << 7, twice(0x40));
      return multiply_pairs<kInput>(values, arch::spread_half(pair, row));
    } else if constexpr (Decoder::kType == kInput && kScaleType == ScaleType::e4m3) {
      return multiply_pairs<kInput>(values, arch::spread_half(narrowed(scales, 0), row));
    } else if constexpr (Decoder::kType == DType::bf16 && kScaleType == ScaleType::f16) {
      // The three bits that bf16 lacks, times a value of four, are exact.
      const float high = __builtin_bit_cast(float, __builtin_bit_cast(u32, scale) & 0xffff0000);
      return arch::multiply_add_pairs<kInput>(values, both(high), multiply_pairs<kInput>(values, both(scale - high)));
    } else {
      return in_f32(widened<Decoder::kType>(values));
    }
  }

  Vector<u32, 4> codes_[kChunks];
  Scales scales_[kGroups];
  u32 zeros_[kGroups];
};

}  // namespace raddle::detail
