#include "cli/measure/random_weight.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::array kE2m1{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
constexpr std::array kNf4{-1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                          -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
                          0.440709829F,   0.562617004F,  0.722956836F,  1.0F};

/// Before any zero point.
float value_of(WeightFormat format, u32 code) {
  if (format == WeightFormat::int4 || format == WeightFormat::int8) return static_cast<float>(code);
  if (format == WeightFormat::fp8) return widen_e4m3(code);
  if (format == WeightFormat::nf4) return kNf4[code];
  return code < 8 ? kE2m1[code] : -kE2m1[code - 8];
}

u8 random_code(WeightFormat format, u64 word) {
  const auto byte = static_cast<u8>(word >> 56);
  if (format == WeightFormat::fp8) return (byte & 0x7f) == 0x7f ? 0 : byte;  // not NaN
  return format == WeightFormat::int8 ? byte : byte & 0xf;
}

DType storage_of(ScaleType type) {
  constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::i8};
  return kTypes[static_cast<int>(type)];
}

struct Scale {
  u32 bits;
  float value;
};

Scale random_scale(const PackedLayout& layout, u64 word) {
  if (layout.scale_type == ScaleType::e8m0) {
    const int exponent = -1 - static_cast<int>(word % 3);
    return {static_cast<u32>(127 + exponent), power_of_two(exponent)};
  }
  // Near the root mean square of each format's random codes, in the order of WeightFormat.
  constexpr float kSpreads[] = {4.6F, 74, 100, 3, 1, 0.53F};
  const float spread = kSpreads[static_cast<int>(layout.format)] * (layout.has_zeros ? 1.5F : 1);
  const DType type = storage_of(layout.scale_type);
  const u32 bits = rounded_bits(type, (1 + random_fraction(word)) / 2 / spread);
  return {bits, static_cast<float>(decode(type, bits))};
}

}  // namespace

void fill_weight(Machine& machine, const PackedLayout& layout, u64 seed, void* packed, const View& expanded) {
  const i64 rows = layout.matrices * layout.rows;
  const i64 columns = layout.columns;
  const i64 groups = ceil_div(columns, layout.group_size);
  const WeightFormat format = layout.format;
  std::vector<Memory> held;
  const auto take = [&](DType type, i64 width) {
    held.push_back(Machine().allocate(static_cast<std::size_t>(rows * width * size_of(type))));
    return View(held.back().get(), type, {layout.matrices, layout.rows, width}, {layout.rows * width, width, 1}, {});
  };
  const View codes = take(DType::i8, columns);
  const View scales = take(storage_of(layout.scale_type), groups);
  const View zeros = take(DType::i8, groups);
  const View values = take(expanded.dtype, expanded.data == nullptr ? 0 : columns);
  const std::vector<float> global(static_cast<std::size_t>(rows), global_scale_of(layout));
  const u8 middle = format == WeightFormat::int4 ? 8 : format == WeightFormat::int8 ? 128 : 0;

  for_each_index(rows * groups, ceil_div(kElementsInAPiece, layout.group_size), [&](i64 group) {
    const u64 word = random_word(~seed, group);
    const Scale scale = random_scale(layout, word);
    const u8 zero = layout.has_zeros ? random_code(format, word << 32) : middle;
    store_bits(scales.data, scales.dtype, group, scale.bits);
    store_bits(zeros.data, zeros.dtype, group, zero);
    const i64 row_start = group / groups * columns;
    const i64 first = row_start + group % groups * layout.group_size;
    for (i64 index = first; index < std::min(first + layout.group_size, row_start + columns); ++index) {
      const u8 code = random_code(format, random_word(seed, index));
      store_bits(codes.data, codes.dtype, index, code);
      if (expanded.data == nullptr) continue;
      const float value = (value_of(format, code) - static_cast<float>(zero)) * scale.value;
      store_bits(values.data, values.dtype, index, rounded_bits(values.dtype, value));
    }
  });

  ConstWeightParts parts{codes, scales};
  if (layout.has_zeros) parts.zeros = zeros;
  if (layout.has_global_scale)
    parts.global_scale = row_major(global.data(), DType::f32, layout.matrices, layout.rows, {});
  const Memory bytes = Machine().allocate(packed_bytes(layout));
  pack_weight(parts, layout, bytes.get());
  machine.copy(packed, bytes.get(), packed_bytes(layout));
  machine.copy(expanded.data, values.data, static_cast<std::size_t>(rows * values.shape[2] * size_of(values.dtype)));
}

}  // namespace raddle::detail::cli
