#include "cli/input/packing.hpp"

#include <algorithm>

#include "cli/input/flags.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// As raddle.torch.quantize_weight chooses it.
std::int64_t usual_group_size(WeightFormat format, std::int64_t columns) {
  constexpr std::int64_t kLargest[] = {128, 0, 0, 32, 16, 64};  // in the order of WeightFormat
  for (std::int64_t size = kLargest[static_cast<int>(format)]; size >= 16; size /= 2) {
    if (columns % size == 0) return size;
  }
  return std::max<std::int64_t>(columns, 1);
}

ScaleType usual_scale_type(WeightFormat format, DType type) {
  if (format == WeightFormat::mxfp4) return ScaleType::e8m0;
  if (format == WeightFormat::nvfp4) return ScaleType::e4m3;
  if (format != WeightFormat::int4 || type == DType::f32) return ScaleType::f32;
  return type == DType::f16 ? ScaleType::f16 : ScaleType::bf16;
}

}  // namespace

std::optional<WeightFormat> to_format(std::string_view text) {
  return parse_name<WeightFormat>(lower_case(trim(text)));
}

bool takes_zero_points(WeightFormat format) { return WeightCoding{format}.is_integer(); }

PackedLayout layout_of(const Packing& packing, DType type, std::int64_t matrices, std::int64_t rows,
                       std::int64_t columns) {
  return {.format = packing.format,
          .matrices = matrices,
          .rows = rows,
          .columns = columns,
          .group_size = packing.group_size > 0 ? packing.group_size : usual_group_size(packing.format, columns),
          .scale_type = usual_scale_type(packing.format, type),
          .has_zeros = packing.has_zeros,
          .has_global_scale = packing.format == WeightFormat::nvfp4};
}

double weight_bytes(const PackedLayout& layout) {
  const WeightCoding coding{layout.format, layout.scale_type};
  const std::int64_t row_bytes =
      ceil_div<std::int64_t>(layout.columns * coding.bits(), 8) +
      ceil_div(layout.columns, layout.group_size) * (coding.scale_bytes() + (layout.has_zeros ? 1 : 0)) +
      (layout.has_global_scale ? size_of(DType::f32) : 0);
  return static_cast<double>(layout.matrices * layout.rows) * static_cast<double>(row_bytes);
}

std::optional<Packing> parse_packing(const ProblemFlags& flags, std::optional<DType> a) {
  const std::size_t colon = flags.b.find(':');
  const std::optional<WeightFormat> format = to_format(flags.b.substr(0, colon));
  const std::int64_t group_size = parse_integer("--group_size", flags.group_size, 1, 0);
  const bool has_zeros = parse_boolean("--zero_points", flags.zero_points, false);
  if (!format || (format == WeightFormat::int8 && !(a && is_float(*a)))) {
    if (group_size == 0 && !has_zeros) return std::nullopt;
    throw UsageError("{} is for a packed weight: a --B that is one of {}, beside an --A of f16, bf16 or f32",
                     has_zeros ? "--zero_points" : "--group_size", detail::joined(names<WeightFormat>(), ", "));
  }
  if (colon != std::string::npos &&
      parse_tensor_or("--B", flags.b.substr(colon), {.order = Order::column}).order != Order::column) {
    throw UsageError("--B is {}, but a packed weight is [N,K], so its order is column", quoted_text(flags.b));
  }
  refuse_beside_packed(flags, has_zeros && !takes_zero_points(*format), "--zero_points", flags.zero_points,
                       "has them only in int4 and int8");
  return Packing{*format, group_size, has_zeros};
}

void refuse_beside_packed(const ProblemFlags& flags, bool asked, std::string_view flag, std::string_view text,
                          std::string_view rule) {
  if (!asked) return;
  throw UsageError("{} is {} and --B is {}, but a packed weight {}", flag, quoted_text(text), quoted_text(flags.b),
                   rule);
}

}  // namespace raddle::detail::cli
