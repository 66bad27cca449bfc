// How packed weights lie in memory, which is how a warpgroup wants them as WGMMA's register operand.
//
// A matrix is cut into panels of 64 rows, and a panel into units of 64 columns. A unit holds, for each of the 128
// threads, the codes of its fragments for four WGMMAs, which are called steps. They come in chunks of 16 bytes a
// thread, so that a warp's load from shared memory has no bank conflict. Each panel also has a record for each group of
// columns: the rows' scales, and then their zero points.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail {

inline constexpr int kPanelRows = 64;
inline constexpr int kUnitColumns = 64;
inline constexpr int kStepColumns = 16;
inline constexpr int kUnitSteps = kUnitColumns / kStepColumns;
inline constexpr int kUnitChunkBytes = kWarpgroupSize * 16;

/// All that decoding depends on, apart from the shape.
struct WeightCoding {
  WeightFormat format = WeightFormat::int4;
  ScaleType scale_type = ScaleType::bf16;
  bool has_zeros = false;
  bool rows_share_scales = false;

  [[nodiscard]] constexpr int bits() const {
    return format == WeightFormat::int8 || format == WeightFormat::fp8 ? 8 : 4;
  }
  [[nodiscard]] constexpr bool is_integer() const { return format <= WeightFormat::int8; }
  [[nodiscard]] constexpr bool is_e2m1() const {
    return format == WeightFormat::mxfp4 || format == WeightFormat::nvfp4;
  }
  /// The code that stands for 0, unless there are zero points.
  [[nodiscard]] constexpr u32 zero_code() const {
    return is_integer() ? 1U << (bits() - 1) : format == WeightFormat::nf4 ? 7 : 0;
  }
  [[nodiscard]] constexpr int unit_bytes() const { return kPanelRows * kUnitColumns * bits() / 8; }
  [[nodiscard]] constexpr int step_words() const { return bits() / 4; }

  /// Where in a unit a thread has its word `word`, counting through the steps.
  [[nodiscard]] static constexpr int word_offset(int thread, int word) {
    return word / 4 * kUnitChunkBytes + thread * 16 + word % 4 * 4;
  }
  /// A thread's fragment is four pairs of neighbours in a row. This is where the code of one lies among a step's words,
  /// in bits. Nibbles are 16 bits apart, so that one mask leaves both in the halves of a word.
  [[nodiscard]] constexpr int bit_of(int pair, int second) const {
    return bits() == 4 ? 4 * pair + 16 * second : 16 * pair + 8 * second;
  }

  [[nodiscard]] constexpr int scale_bytes() const {
    return scale_type == ScaleType::f32 ? 4 : scale_type <= ScaleType::bf16 ? 2 : 1;
  }
  /// A shared scale is repeated, since TMA moves no less than 16 bytes.
  [[nodiscard]] constexpr int record_scales() const { return rows_share_scales ? 16 / scale_bytes() : kPanelRows; }
  [[nodiscard]] constexpr int zeros_offset() const { return record_scales() * scale_bytes(); }
  [[nodiscard]] constexpr int record_bytes() const { return zeros_offset() + (has_zeros ? kPanelRows : 0); }

  friend constexpr bool operator==(const WeightCoding&, const WeightCoding&) = default;
};

/// The row in its panel, and the first column in its step, of a thread's pair.
constexpr int row_of_pair(int thread, int pair) {
  return thread / kWarpSize * 16 + thread % kWarpSize / 4 + pair % 2 * 8;
}
constexpr int column_of_pair(int thread, int pair) { return pair / 2 * 8 + thread % 4 * 2; }

/// In a record, a thread's two rows are neighbours. Slot s is that of the row of pair s % 2 of thread s / 2 * 4.
constexpr int slot_of_row(int row) { return row / 16 * 16 + row % 8 * 2 + row / 8 % 2; }

/// From the QLoRA paper.
RADDLE_DEVICE float nf4_value(u32 code) {
  static constexpr float kValues[16]{-1.0F,
                                     -0.6961928009986877F,
                                     -0.5250730514526367F,
                                     -0.39491748809814453F,
                                     -0.28444138169288635F,
                                     -0.18477343022823334F,
                                     -0.09105003625154495F,
                                     0.0F,
                                     0.07958029955625534F,
                                     0.16093020141124725F,
                                     0.24611230194568634F,
                                     0.33791524171829224F,
                                     0.44070982933044434F,
                                     0.5626170039176941F,
                                     0.7229568362236023F,
                                     1.0F};
  return kValues[code];
}

/// 2^-127 is subnormal.
RADDLE_DEVICE float e8m0_value(u32 byte) { return __builtin_bit_cast(float, max(byte << 23, 1U << 22)); }

}  // namespace raddle::detail
