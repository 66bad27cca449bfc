#pragma once

#include "kernels/lib/packed/sections.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

/// The parts are as in WeightParts. The global scales and the order have a row for each matrix.
template <bool Packs>
struct ConvertParams {
  using Part = Strided<Conditional<Packs, const void, void>>;

  PackedSections sections;
  Conditional<Packs, void, const void>* packed = nullptr;
  Part codes;
  Part scales;
  Part zeros;
  Part global_scale;
  Part order;
};

}  // namespace raddle::detail
