// What the host descriptions of the kernels that read packed weights share.
#pragma once

#include "kernels/lib/packed/config.cuh"
#include "kernels/lib/packed/sections.cuh"
#include "raddle/packed.hpp"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// The layout must be valid, here and below.
PackedSections sections_of(const PackedLayout& layout);

/// Its group is 0 unless the groups suit the decoding mainloop.
PackingConfig packing_of(const PackedLayout& layout);

std::string initialiser_of(const WeightCoding& coding);

struct PlacedWeight {
  Place place;
  PackedLayout layout;

  friend bool operator==(const PlacedWeight&, const PlacedWeight&) = default;

  /// All of its memory, as a row.
  [[nodiscard]] PlacedMatrix bytes() const { return {place, packed_row(DType::i8, sections_of(layout).bytes())}; }
};

}  // namespace raddle::detail
