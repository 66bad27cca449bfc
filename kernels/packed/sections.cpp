#include "kernels/packed/host.hpp"

namespace raddle::detail {

PackedSections sections_of(const PackedLayout& layout) {
  const auto count = [](std::int64_t extent, std::int64_t each) { return static_cast<int>(ceil_div(extent, each)); };
  // A k-block of two units may end past the last. Unless its second has records of its own, whose scales are then 0,
  // that one must exist too.
  const int together = layout.group_size <= kUnitColumns ? 1 : 2;
  return {{layout.format, layout.scale_type, layout.has_zeros, layout.group_rows > 1},
          layout.has_global_scale,
          layout.has_order,
          static_cast<int>(layout.matrices),
          static_cast<int>(layout.rows),
          static_cast<int>(layout.columns),
          Divisor(static_cast<int>(layout.group_size)),
          std::max(count(layout.rows, kPanelRows), 1),
          std::max(count(layout.columns, std::int64_t{together} * kUnitColumns) * together, 1),
          count(layout.columns, layout.group_size)};
}

PackingConfig packing_of(const PackedLayout& layout) {
  const std::int64_t size = layout.group_size;
  const bool is_short = size >= kStepColumns && kUnitColumns % size == 0;
  const bool is_long = size > kUnitColumns && (size % kScaleBlock == 0 || size >= layout.columns);
  return {sections_of(layout), is_short ? static_cast<int>(size) : is_long ? kScaleBlock : 0};
}

std::string initialiser_of(const WeightCoding& coding) {
  const auto& [format, scale_type, has_zeros, rows_share_scales] = coding;
  return initialiser(format, scale_type, has_zeros, rows_share_scales);
}

}  // namespace raddle::detail
