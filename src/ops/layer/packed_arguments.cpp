// The checks of packed weights.
#include "src/ops/layer/arguments.hpp"

namespace raddle::detail {

void check_layout(Name name, const PackedLayout& layout) {
  constexpr double kMostBytes = 0x1p39;
  check_enum("format", layout.format);
  check_enum("scale_type", layout.scale_type);
  for (const std::int64_t extent : {layout.matrices, layout.rows, layout.columns}) {
    if (extent >= 0 && extent <= kMaxExtent) continue;
    refuse("{} is {}x{}x{}, but each extent must be from 0 to {}", name, layout.matrices, layout.rows, layout.columns,
           kMaxExtent);
  }
  if (layout.group_size < 1 || layout.group_size > kMaxExtent)
    refuse("{}'s group_size is {}, but it must be from 1 to {}", name, layout.group_size, kMaxExtent);
  if (layout.group_rows != 1 && (layout.group_rows != kScaleBlock || layout.format != WeightFormat::fp8))
    refuse("{}'s group_rows is {}, but it must be 1, or for fp8 128", name, layout.group_rows);
  const PackedSections sections = sections_of(layout);
  if (layout.has_zeros && !sections.is_integer())
    refuse("{} has zero points, but only int4 and int8 can, not {}", name, name_of(layout.format));
  const double bytes =
      static_cast<double>(sections.all_panels()) *
      static_cast<double>(sections.unit(1, 0) + std::int64_t{sections.groups} * sections.record_bytes());
  if (bytes >= kMostBytes) refuse("{} would take {:.0f} bytes, but the limit is 2^39", name, bytes);
}

void check_packed(Name name, const PackedWeight& weight, Device device, Name other) {
  check_layout(name, weight.layout);
  check_view(name, ConstView(weight.data, DType::i8, {}, std::initializer_list<std::int64_t>{}, weight.device), device,
             other);
  if (reinterpret_cast<std::uintptr_t>(weight.data) % 16 != 0)
    refuse("{}'s pointer is {}, but it must be aligned to 16 bytes", name, weight.data);
}

void check_packed_argument(Name name, const PackedWeight& weight, const ConstView& view, Device device,
                           const Matrix& shape, const std::function<std::string()>& basis) {
  if (view.rank != 0) refuse("{} is given both as a view and packed, but it must be one of the two", name);
  check_packed(name, weight, device, "x");
  const PackedLayout& layout = weight.layout;
  if (layout.matrices == shape.batch && layout.rows == shape.rows && layout.columns == shape.columns) return;
  refuse("{} is packed as {}x{}x{}, but with {} it must be {}x{}x{}", name, layout.matrices, layout.rows,
         layout.columns, basis(), shape.batch, shape.rows, shape.columns);
}

Matrix decoded_shape(DType type, std::int64_t matrices, std::int64_t rows, std::int64_t columns) {
  // No memory has these strides, so the one between matrices needs only to be aligned.
  return Matrix{type, rows, columns, matrices, round_up<std::int64_t>(columns, kUnitColumns), 1, kUnitColumns}
      .canonical();
}

}  // namespace raddle::detail
