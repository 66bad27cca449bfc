// The loop of the kernels that give each unit of a packed weight to a warpgroup.
#pragma once

#include "kernels/lib/packed/sections.cuh"
#include "kernels/lib/tile/vector8.cuh"

namespace raddle::detail {

/// The code for a unit reaches memory through a class like this one, so that the cpu back end can run it too.
struct DeviceMemory {
  template <class T>
  static RADDLE_DEVICE T load(const void* base, i64 offset) {
    return arch::load_global(reinterpret_cast<const T*>(static_cast<const u8*>(base) + offset));
  }
  template <class T>
  static RADDLE_DEVICE void store(void* base, i64 offset, T value) {
    arch::store_global(reinterpret_cast<T*>(static_cast<u8*>(base) + offset), value);
  }
  /// The first `count` of eight values, rounded.
  template <DType Type>
  static RADDLE_DEVICE void store_row(const Strided<void>& matrix, TileOrigin place, const float* values, int count) {
    Vector8<Type>::rounded([values](int i) { return values[i]; }).store(matrix, place, count);
  }
  static RADDLE_DEVICE float widen_f16(u16 bits) { return arch::widen_f16(bits); }
};

template <class Visit>
RADDLE_DEVICE void visit_units(const PackedSections& sections, Visit visit) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  for (int index = arch::block_index(); index < sections.all_units(); index += arch::block_count())
    visit(sections.place_of(index), arch::thread_index());
}

}  // namespace raddle::detail
