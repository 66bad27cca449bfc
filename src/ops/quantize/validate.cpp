#include <fmt/format.h>

#include "src/core/checks.hpp"
#include "src/ops/groups/groups.hpp"
#include "src/ops/quantize/lower.hpp"

namespace raddle::detail {
namespace {

constexpr auto kUnsupported = Error::Kind::unsupported_type;

enum class QuantizeSlot : unsigned char { workspace, x, numbers, report, data, scales, second_data, second_scales };

struct OutputNames {
  const char* data;
  const char* scales;
  QuantizeSlot data_slot = QuantizeSlot::data;
  QuantizeSlot scales_slot = QuantizeSlot::scales;
};

std::pair<Span, Span> spans_of(Block block) {
  const auto span = [](int count) -> std::optional<Span> {
    if (count == 1) return Span::one;
    if (count == kScaleBlock) return Span::block;
    return count == Block::kAll ? std::optional(Span::all) : std::nullopt;
  };
  const auto rows = span(block.rows);
  const auto columns = span(block.columns);
  // One side of 1, or two that are alike.
  if (!rows || !columns || (*rows == Span::one || *columns == Span::one) == (*rows == *columns)) {
    refuse("block is {}x{}, but it must be 1x128, 128x1, 128x128, 1x-1, -1x1 or -1x-1, where -1 is the whole axis",
           block.rows, block.columns);
  }
  return {*rows, *columns};
}

Matrix output_of(const char* name, const View& view, const ConstView& x, std::int64_t rows, std::int64_t columns) {
  const Matrix matrix = checked_matrix(name, view, x.device, 2, "x");
  if (view.rank != x.rank || matrix.rows != rows || matrix.columns != columns ||
      (x.rank == 3 && matrix.batch != x.shape[0])) {
    refuse("{0} is {1} and x is {2}, but {0} must be {3}{4}x{5}", name, shape_of(view), shape_of(x),
           x.rank == 3 ? fmt::format("{}x", x.shape[0]) : "", rows, columns);
  }
  return matrix;
}

QuantizedOutput checked_output(OutputNames names, const Quantized& out, const ConstView& x,
                               ValidCall<Quantization>& call) {
  const auto [rows, columns] = spans_of(out.block);
  const Matrix& source = call.op.source.matrix;
  const std::optional<Grouping>& groups = call.op.groups;
  const bool per_group = groups && rows == Span::all;
  const std::int64_t count = groups ? groups->count : 0;
  const std::int64_t height = groups && rows != Span::one ? padded_extent(source.rows, count) : source.rows;
  const Matrix data = output_of(names.data, out.data, x, height, source.columns);
  Matrix scales = output_of(names.scales, out.scales, x, per_group ? count : blocks_along(rows, height),
                            blocks_along(columns, source.columns));
  if (!is_fp8(out.data.dtype)) {
    refuse<kUnsupported>("{} is {}, but it must be e4m3 or e5m2", names.data, name_of(out.data.dtype));
  }
  if (out.scales.dtype != DType::f32) {
    refuse<kUnsupported>("{} is {}, but it must be f32", names.scales, name_of(out.scales.dtype));
  }
  if (per_group) {
    std::swap(scales.rows, scales.batch);
    std::swap(scales.row_stride, scales.batch_stride);
  }
  call.arguments[names.data_slot].address = out.data.data;
  call.arguments[names.scales_slot].address = out.scales.data;
  return {rows, columns, {{names.data_slot}, data}, {{names.scales_slot}, scales}};
}

}  // namespace

ValidCall<Quantization> validate_quantize(const ConstView& x, const Groups* groups, std::span<const Quantized> outputs,
                                          const Options& options) {
  check_options(options);
  ValidCall<Quantization> call{{}, {}, x.device};
  Quantization& op = call.op;
  op.source = {{QuantizeSlot::x}, checked_matrix("x", x, x.device, 2, "x")};
  call.arguments[QuantizeSlot::x].address = x.data;
  if (!is_float(x.dtype)) refuse<kUnsupported>("x is {}, but it must be f16, bf16 or f32", name_of(x.dtype));
  if (groups != nullptr) {
    if (x.rank != 2) refuse("x is {}, but groups divide the rows of a single matrix", shape_of(x));
    if (groups->padded.value_or(false)) refuse("groups.padded is set, but the groups of x have no padding");
    op.groups = validate_numbers(*groups, x.device, "x");
    op.numbers = {QuantizeSlot::numbers};
    op.report = {QuantizeSlot::report};
    call.arguments[QuantizeSlot::numbers].address = groups->numbers.data;
    call.arguments[QuantizeSlot::report].address = groups->report;
  }
  if (outputs.size() == 1) {
    op.first = checked_output({"data", "scales"}, outputs.front(), x, call);
  } else {
    op.first = checked_output({"first.data", "first.scales"}, outputs.front(), x, call);
    op.second = checked_output({"second.data", "second.scales", QuantizeSlot::second_data, QuantizeSlot::second_scales},
                               outputs.back(), x, call);
  }
  return call;
}

}  // namespace raddle::detail
