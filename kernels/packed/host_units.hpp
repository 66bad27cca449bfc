// The counterpart of units.cuh on the cpu back end.
#pragma once

#include "kernels/lib/packed/sections.cuh"
#include "kernels/lib/strided.cuh"
#include "src/core/convert.hpp"

namespace raddle::detail {

struct HostMemory {
  template <class T>
  static T load(const void* base, i64 offset) {
    return read_as<T>(static_cast<const std::byte*>(base) + offset);
  }
  template <class T>
  static void store(void* base, i64 offset, T value) {
    write_as(static_cast<std::byte*>(base) + offset, value);
  }
  template <DType Type>
  static void store_row(const Strided<void>& matrix, TileOrigin place, const float* values, int count) {
    const i64 first = place.batch * matrix.batch_stride + place.row * matrix.row_stride;
    for (int i = 0; i < std::min(count, 8); ++i) {
      const i64 offset = (first + (i64{place.column} + i) * matrix.column_stride) * size_of(Type);
      if constexpr (Type == DType::f32) {
        store(matrix.data, offset, values[i]);
      } else {
        store(matrix.data, offset, Type == DType::f16 ? float_to_f16(values[i]) : float_to_bf16(values[i]));
      }
    }
  }
  static float widen_f16(u16 bits) { return f16_to_float(bits); }
};

template <class Visit>
void visit_units_on_cpu(const PackedSections& sections, Visit visit) {
  for (int index = 0; index < sections.all_units(); ++index) {
    const UnitPlace place = sections.place_of(index);
    for (int thread = 0; thread < kWarpgroupSize; ++thread) visit(place, thread);
  }
}

}  // namespace raddle::detail
