// Packs one unit of a weight, or unpacks it, together with the unit's share of all that is not codes.
//
// Contract: any strides are safe, and so is any order of columns. Packing writes every byte.
#pragma once

#include "kernels/packed_convert/params.cuh"

namespace raddle::detail {

template <bool Packs, class Memory>
class UnitConverter {
 public:
  RADDLE_DEVICE UnitConverter(const ConvertParams<Packs>& params, UnitPlace place, int thread)
      : params_(params), sections_(params.sections), place_(place), thread_(thread) {}

  RADDLE_DEVICE void run() const {
    for (int word = 0; word < kUnitSteps * sections_.step_words(); ++word) convert_codes(word);
    if (thread_ >= kPanelRows) return;
    for (i64 group = place_.unit; group < sections_.groups; group += sections_.units)
      convert_record(static_cast<int>(group));
    if (sections_.has_global_scale && place_.unit == 0) convert_global_scale();
    if (sections_.has_order && place_.first_row == 0) convert_order();
  }

 private:
  using Part = typename ConvertParams<Packs>::Part;

  [[nodiscard]] RADDLE_DEVICE i64 index_in(const Part& part, i64 row, i64 column) const {
    return place_.matrix * part.batch_stride + row * part.row_stride + column * part.column_stride;
  }
  [[nodiscard]] RADDLE_DEVICE i64 index_in_vector(const Part& part, i64 element) const {
    return place_.matrix * part.row_stride + element * part.column_stride;
  }

  /// The caller's column, whose codes lie at `column`.
  [[nodiscard]] RADDLE_DEVICE i64 source_column(i64 column) const {
    if (!sections_.has_order) return column;
    if constexpr (!Packs) return Memory::template load<int>(params_.packed, sections_.order(place_.matrix, column));
    const int given = Memory::template load<int>(params_.order.data, 4 * index_in_vector(params_.order, column));
    return min(max(given, 0), sections_.columns - 1);
  }

  [[nodiscard]] RADDLE_DEVICE u32 padding_code(i64 row) const {
    if (!sections_.has_zeros || row >= sections_.rows || sections_.groups == 0) return sections_.zero_code();
    return Memory::template load<u8>(params_.zeros.data, index_in(params_.zeros, row, sections_.groups - 1));
  }

  RADDLE_DEVICE void convert_codes(int word) const {
    const i64 offset = sections_.unit(place_.panel, place_.unit) + WeightCoding::word_offset(thread_, word);
    const int words = sections_.step_words();
    const u32 mask = (1U << sections_.bits()) - 1;
    u32 codes = Packs ? 0 : Memory::template load<u32>(params_.packed, offset);
    for (int pair = word % words * 2; pair < word % words * 2 + 4 / words; ++pair) {
      const i64 row = i64{place_.first_row} + row_of_pair(thread_, pair);
      const i64 first = i64{place_.unit} * kUnitColumns + (word / words * kStepColumns + column_of_pair(thread_, pair));
      for (int second = 0; second < 2; ++second) {
        const int bit = sections_.bit_of(pair, second) % 32;
        const bool exists = row < sections_.rows && first + second < sections_.columns;
        const i64 index = exists ? index_in(params_.codes, row, source_column(first + second)) : 0;
        if constexpr (Packs) {
          codes |= ((exists ? Memory::template load<u8>(params_.codes.data, index) : padding_code(row)) & mask) << bit;
        } else if (exists) {
          Memory::store(params_.codes.data, index, static_cast<u8>(codes >> bit & mask));
        }
      }
    }
    if constexpr (Packs) Memory::store(params_.packed, offset, codes);
  }

  /// Between element `index` of a part and the packed bytes. One that does not exist is packed as 0.
  template <class T>
  RADDLE_DEVICE void move(const Part& part, i64 index, bool exists, i64 offset, T mask = static_cast<T>(~0U)) const {
    const i64 source = index * i64{sizeof(T)};
    if constexpr (Packs) {
      Memory::store(params_.packed, offset,
                    static_cast<T>(exists ? Memory::template load<T>(part.data, source) & mask : 0));
    } else if (exists) {
      Memory::store(part.data, source, Memory::template load<T>(params_.packed, offset));
    }
  }

  RADDLE_DEVICE void convert_record(int group) const {
    const bool shared = sections_.rows_share_scales;
    const int slot = shared ? thread_ : slot_of_row(thread_);
    if (slot >= sections_.record_scales()) return;
    const i64 record = sections_.record(place_.panel, group);
    const i64 row = i64{place_.first_row} + (shared ? 0 : thread_);
    // Of all the copies of a shared scale, one is unpacked.
    const bool exists = row < sections_.rows && (Packs || !shared || (row % kScaleBlock == 0 && slot == 0));
    const i64 index = index_in(params_.scales, shared ? row / kScaleBlock : row, group);
    const int bytes = sections_.scale_bytes();
    if (bytes == 4) move<u32>(params_.scales, index, exists, record + i64{slot} * 4);
    if (bytes == 2) move<u16>(params_.scales, index, exists, record + i64{slot} * 2);
    if (bytes == 1) move<u8>(params_.scales, index, exists, record + slot);
    if (!sections_.has_zeros) return;
    move<u8>(params_.zeros, index_in(params_.zeros, row, group), exists, record + sections_.zeros_offset() + slot,
             static_cast<u8>((1U << sections_.bits()) - 1));
  }

  RADDLE_DEVICE void convert_global_scale() const {
    const i64 row = i64{place_.first_row} + thread_;
    move<u32>(params_.global_scale, index_in_vector(params_.global_scale, row), row < sections_.rows,
              sections_.global_scale(place_.panel, thread_));
    if constexpr (Packs) {
      if (place_.panel == 0 && thread_ < kOnesBytes / 4)
        Memory::store(params_.packed, sections_.ones() + i64{thread_} * 4, 1.0F);
    }
  }

  RADDLE_DEVICE void convert_order() const {
    const i64 column = i64{place_.unit} * kUnitColumns + thread_;
    const bool exists = column < sections_.columns;
    const int source = exists ? static_cast<int>(source_column(column)) : 0;
    if constexpr (Packs) {
      Memory::store(params_.packed, sections_.order(place_.matrix, column), source);
    } else if (exists) {
      Memory::store(params_.order.data, 4 * index_in_vector(params_.order, column), source);
    }
  }

  const ConvertParams<Packs>& params_;
  const PackedSections& sections_;
  UnitPlace place_;
  int thread_;
};

}  // namespace raddle::detail
