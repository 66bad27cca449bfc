// Expands one unit of a packed weight. Eight threads take a row, so that their stores make one line. Memory sets the
// pace, which leaves time to work each element out in f32.
//
// Contract: any strides are safe.
#pragma once

#include "kernels/packed_expand/params.cuh"

namespace raddle::detail {

template <DType Type, class Memory>
class UnitExpander {
 public:
  RADDLE_DEVICE UnitExpander(const ExpandParams& params, UnitPlace place, int thread)
      : params_(params),
        sections_(params.sections),
        place_(place),
        step_(thread % 8 / 2),
        half_(thread % 2),
        first_quad_(thread / 8 * 2),
        column_(static_cast<u32>(place.unit) * kUnitColumns + static_cast<u32>(thread % 8 * kWidth)) {}

  RADDLE_DEVICE void run() const {
    if (column_ >= static_cast<u32>(sections_.columns) || is_skipped()) return;
    if (sections_.group_size.value() % kWidth != 0 && sections_.groups > 1) return run_across_groups();
    // All loads come before the first store, which they could not pass.
    float values[kRows][kWidth];
    RADDLE_UNROLL
    for (int i = 0; i < kRows; ++i) decode(i, values[i], [group = read_group(i, column_)](int /*j*/) { return group; });
    RADDLE_UNROLL
    for (int i = 0; i < kRows; ++i) store(i, values[i]);
  }

 private:
  static constexpr int kWidth = 8;
  static constexpr int kRows = 4;  // the two rows of each of two quads of the mainloop's threads

  template <class T>
  [[nodiscard]] RADDLE_DEVICE T load(i64 offset) const {
    return Memory::template load<T>(params_.packed, offset);
  }

  [[nodiscard]] RADDLE_DEVICE bool is_skipped() const {
    const auto end = [this](i64 matrix) {
      return matrix < 0 ? 0 : Memory::template load<int>(params_.ends, 4 * matrix);
    };
    return params_.ends != nullptr && end(place_.matrix) == end(place_.matrix - 1);
  }

  [[nodiscard]] RADDLE_DEVICE int first_thread(int i) const { return (first_quad_ + i / 2) * 4; }
  [[nodiscard]] RADDLE_DEVICE int row(int i) const { return row_of_pair(first_thread(i), i % 2); }

  static RADDLE_DEVICE float e4m3_value(u32 byte) {
    const u32 bits = (byte & 0x7f) == 0x7f ? 0x7fff : (byte & 0x80) << 8 | (byte & 0x7f) << 7;
    return Memory::widen_f16(static_cast<u16>(bits)) * 256;  // f16's exponent has a bias of 8 more
  }
  static RADDLE_DEVICE float e2m1_value(u32 code) {
    const u32 magnitude = (code & 6) == 0 ? (code & 1) * (126 << 23) : ((code & 7) << 22) + (126 << 23);
    return __builtin_bit_cast(float, (code & 8) << 28 | magnitude);
  }

  /// What the codes stand for, before any zero point.
  RADDLE_DEVICE void read_codes(int i, float* values) const {
    const int bit = sections_.bit_of(2 * half_ + i % 2, 0);
    const i64 first = sections_.unit(place_.panel, place_.unit) +
                      WeightCoding::word_offset(first_thread(i), step_ * sections_.step_words() + bit / 32);
    const u32 mask = (1U << sections_.bits()) - 1;
    u32 codes[kWidth];
    RADDLE_UNROLL
    for (int j = 0; j < kWidth; j += 2) {
      const u32 word = load<u32>(first + WeightCoding::word_offset(j / 2, 0)) >> bit % 32;
      codes[j] = word & mask;
      codes[j + 1] = word >> sections_.bit_of(0, 1) & mask;
    }
    const auto convert = [&](auto value) {
      RADDLE_UNROLL
      for (int j = 0; j < kWidth; ++j) values[j] = value(codes[j]);
    };
    if (sections_.is_integer()) return convert([](u32 code) { return static_cast<float>(code); });
    if (sections_.format == WeightFormat::fp8) return convert([](u32 code) { return e4m3_value(code); });
    if (sections_.format == WeightFormat::nf4) return convert([](u32 code) { return nf4_value(code); });
    convert([](u32 code) { return e2m1_value(code); });
  }

  /// The zero point and the scale.
  [[nodiscard]] RADDLE_DEVICE Vector<float, 2> read_group(int i, u32 column) const {
    const int inside = static_cast<int>(min(column, static_cast<u32>(sections_.columns) - 1));
    const i64 record = sections_.record(place_.panel, inside / sections_.group_size);
    const int slot = sections_.rows_share_scales ? 0 : slot_of_row(row(i));
    const u32 usual = sections_.is_integer() ? sections_.zero_code() : 0;
    const auto zero =
        static_cast<float>(sections_.has_zeros ? load<u8>(record + sections_.zeros_offset() + slot) : usual);
    const i64 offset = record + i64{slot} * sections_.scale_bytes();
    switch (sections_.scale_type) {
      case ScaleType::f16:
        return {zero, Memory::widen_f16(load<u16>(offset))};
      case ScaleType::bf16:
        return {zero, __builtin_bit_cast(float, u32{load<u16>(offset)} << 16)};
      case ScaleType::e4m3:
        return {zero, e4m3_value(load<u8>(offset))};
      case ScaleType::e8m0:
        return {zero, e8m0_value(load<u8>(offset))};
      case ScaleType::f32:
        break;
    }
    return {zero, load<float>(offset)};
  }

  template <class GroupOf>
  RADDLE_DEVICE void decode(int i, float* values, GroupOf group_of) const {
    read_codes(i, values);
    const float global = params_.applies_global_scale ? load<float>(sections_.global_scale(place_.panel, row(i))) : 1;
    RADDLE_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      const Vector<float, 2> group = group_of(j);
      values[j] = (values[j] - group[0]) * group[1] * global;
    }
  }

  /// Each element reads its own scale, so the registers hold only a row at a time.
  RADDLE_DEVICE void run_across_groups() const {
    RADDLE_NO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      float values[kWidth];
      decode(i, values, [&](int j) { return read_group(i, column_ + static_cast<u32>(j)); });
      store(i, values);
    }
  }

  RADDLE_DEVICE void store(int i, const float* values) const {
    const u32 target_row = static_cast<u32>(place_.first_row) + static_cast<u32>(row(i));
    if (target_row >= static_cast<u32>(sections_.rows)) return;
    const int count = sections_.columns - static_cast<int>(column_);
    if (!sections_.has_order)
      return Memory::template store_row<Type>(params_.target, {target_row, column_, place_.matrix}, values, count);
    RADDLE_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      const float alone[kWidth]{values[j]};
      const u32 column = load<u32>(sections_.order(place_.matrix, i64{column_} + j));
      if (j < count) Memory::template store_row<Type>(params_.target, {target_row, column, place_.matrix}, alone, 1);
    }
  }

  const ExpandParams& params_;
  const PackedSections& sections_;
  UnitPlace place_;
  int step_;
  int half_;  // of the step
  int first_quad_;
  u32 column_;
};

}  // namespace raddle::detail
