// Single elements of a layer's small arguments, whose types are not worth a kernel each.
#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// The elements at the places that `place` gives. No branch parts their loads, or each would wait for the one before.
template <class T, int Count, class Place>
RADDLE_DEVICE void load_each(const Strided<const void>& matrix, Place place, T* values) {
  RADDLE_UNROLL
  for (int i = 0; i < Count; ++i) values[i] = arch::load_global(element_at<const T>(matrix, place(i)));
}

template <int Count, class Place>
RADDLE_DEVICE void read_reals(const Reals<const void>& reals, Place place, float* values) {
  if (reals.type == DType::f32) return load_each<float, Count>(reals.matrix, place, values);
  u16 bits[Count];
  load_each<u16, Count>(reals.matrix, place, bits);
  RADDLE_UNROLL
  for (int i = 0; i < Count; ++i)
    values[i] = reals.type == DType::f16 ? widen<DType::f16>(bits[i]) : widen<DType::bf16>(bits[i]);
}

RADDLE_DEVICE float read_real(const Reals<const void>& reals, TileOrigin place) {
  float value = 0;
  read_reals<1>(
      reals, [place](int /*index*/) { return place; }, &value);
  return value;
}

/// An id of no expert gives `count`.
template <int Count, class Place>
RADDLE_DEVICE void read_experts(const Integers& ids, int count, Place place, int* experts) {
  // Unsigned, so that negative ids are large too.
  const auto read = [&]<class Id>(Id limit) {
    Id found[Count];
    load_each<Id, Count>(ids.matrix, place, found);
    RADDLE_UNROLL
    for (int i = 0; i < Count; ++i) experts[i] = static_cast<int>(min(found[i], limit));
  };
  ids.wide ? read(static_cast<u64>(count)) : read(static_cast<u32>(count));
}

RADDLE_DEVICE void write_real(const Reals<void>& reals, TileOrigin place, float value) {
  if (reals.type == DType::f32) return arch::store_global(element_at<float>(reals.matrix, place), value);
  const u32 pair =
      reals.type == DType::f16 ? arch::pack_pair<DType::f16>(value, 0) : arch::pack_pair<DType::bf16>(value, 0);
  arch::store_global(element_at<u16>(reals.matrix, place), static_cast<u16>(pair));
}

/// A pair's token and choice.
RADDLE_DEVICE TileOrigin place_of_pair(Divisor choices, int pair) {
  return {static_cast<u32>(pair / choices), static_cast<u32>(pair % choices)};
}

}  // namespace raddle::detail
