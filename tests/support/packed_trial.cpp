#include "tests/support/packed_trial.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "kernels/lib/packed/coding.cuh"
#include "src/core/convert.hpp"

namespace raddle::test {
namespace {

using detail::ceil_div;

Index groups_of(const PackedLayout& layout) {
  return {layout.matrices, ceil_div(layout.rows, layout.group_rows), ceil_div(layout.columns, layout.group_size)};
}

DType dtype_of(ScaleType type) {
  return std::array{DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::i8}.at(static_cast<std::size_t>(type));
}

int byte_at(const Tensor& tensor, Index index) { return static_cast<int>(tensor.get(index)) & 0xff; }
void set_byte(Tensor& tensor, Index index, unsigned value) { *tensor.element(index) = static_cast<std::byte>(value); }

double meaning_of(WeightFormat format, int code, int zero) {
  constexpr std::array kE2m1{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  if (format == WeightFormat::int4 || format == WeightFormat::int8) return code - zero;
  if (format == WeightFormat::fp8) return detail::fp8_to_float(DType::e4m3, static_cast<std::uint8_t>(code));
  if (format == WeightFormat::nf4) return detail::nf4_value(static_cast<unsigned>(code));
  return (code < 8 ? 1 : -1) * kE2m1.at(static_cast<std::size_t>(code % 8));
}

}  // namespace

RandomWeight::RandomWeight(Device device, const PackedLayout& given, double size, unsigned seed)
    : layout(given),
      codes(device, {.dtype = DType::i8, .offset = 1}, {given.matrices, given.rows, given.columns}),
      scales(device, {dtype_of(given.scale_type), Order::column}, groups_of(given)),
      zeros(device, {.dtype = DType::i8, .step = 2}, groups_of(given)),
      global_scale(device, {DType::f32}, {0, given.matrices, given.rows}),
      order(device, {DType::i32, Order::column}, {0, given.matrices, given.columns}),
      memory(device, packed_bytes(given) + 2 * kGuardBytes),
      group_of_column_(static_cast<std::size_t>(given.matrices * given.columns)) {
  constexpr std::array kLargest{8.0, 128.0, 448.0, 6.0, 6.0, 1.0};
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> share(0.3, 1);
  const unsigned count = 1U << detail::WeightCoding{layout.format}.bits();
  codes.for_each([&](Index at) {
    const auto code = static_cast<unsigned>(random() % count);
    set_byte(codes, at, layout.format == WeightFormat::fp8 && code % 128 == 127 ? 0 : code);  // no NaN
  });
  const double scale = size / kLargest.at(static_cast<std::size_t>(layout.format));
  scales.for_each([&](Index at) {
    set_byte(zeros, at, static_cast<unsigned>(random() % count));
    if (layout.scale_type != ScaleType::e8m0) return scales.set(at, scale * share(random));
    set_byte(scales, at, static_cast<unsigned>(127 + std::ilogb(scale * share(random))));
  });
  global_scale.for_each([&](Index at) { global_scale.set(at, share(random)); });
  for (std::int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    std::vector<std::int64_t> columns(static_cast<std::size_t>(layout.columns));
    std::iota(columns.begin(), columns.end(), 0);
    if (layout.has_order) std::ranges::shuffle(columns, random);
    for (std::int64_t place = 0; const std::int64_t column : columns) {
      order.set({0, matrix, place}, static_cast<double>(column));
      group_of_column_.at(static_cast<std::size_t>(matrix * layout.columns + column)) = place++ / layout.group_size;
    }
  }
  for (Tensor* tensor : {&codes, &scales, &zeros, &global_scale, &order}) tensor->upload();
  memory.fill(kPoison);
  const WeightParts views = parts();
  packed = pack_weight({views.codes, views.scales, views.zeros, views.global_scale, views.order}, layout,
                       memory.data() + kGuardBytes);
}

WeightParts RandomWeight::parts() const {
  const auto view_if = [](bool is_there, const Tensor& tensor) {
    return is_there ? std::optional(tensor.view()) : std::nullopt;
  };
  return {codes.view(), scales.view(), view_if(layout.has_zeros, zeros), view_if(layout.has_global_scale, global_scale),
          view_if(layout.has_order, order)};
}

double RandomWeight::value(Index index, std::optional<DType> rounded_to) const {
  const Index group{index.batch, index.row / layout.group_rows,
                    group_of_column_.at(static_cast<std::size_t>(index.batch * layout.columns + index.column))};
  const int zero = layout.has_zeros ? byte_at(zeros, group) : layout.format == WeightFormat::int4 ? 8 : 128;
  const double scale =
      layout.scale_type == ScaleType::e8m0 ? std::ldexp(1.0, byte_at(scales, group) - 127) : scales.get(group);
  const double product = meaning_of(layout.format, byte_at(codes, index), zero) * scale;
  return (rounded_to ? rounded(*rounded_to, product) : product) *
         (layout.has_global_scale ? global_scale.get({0, index.batch, index.row}) : 1);
}

bool RandomWeight::has_intact_guards() const {
  std::array<unsigned char, 2 * kGuardBytes> guards{};
  memory.read(0, guards.data(), kGuardBytes);
  memory.read(kGuardBytes + packed_bytes(layout), guards.data() + kGuardBytes, kGuardBytes);
  return std::ranges::all_of(guards, [](unsigned char byte) { return byte == kPoison; });
}

}  // namespace raddle::test
