// The quantisers on the cpu back end.
#include "src/ops/quantize/lower.hpp"

#include <cmath>
#include <limits>

#include "src/core/convert.hpp"
#include "src/ops/groups/groups.hpp"

namespace raddle::detail {
namespace {

struct Pointers {
  const std::byte* source;
  std::byte* data;
  std::byte* scales;
  const void* numbers;
  std::int32_t* report;
};

/// The source and one output.
struct Task {
  Matrix source;
  Span rows;
  Span columns;
  Matrix data;
  Matrix scales;
};

/// Rows of one matrix of the source that are cut into blocks together, and where they go.
struct Band {
  std::int64_t matrix = 0;
  std::int64_t begin = 0;
  std::int64_t rows = 0;
  std::int64_t target_row = 0;
  std::int64_t target_rows = 0;  // zeros follow the source's
  std::int64_t scale_matrix = 0;
};

std::int64_t length_of(Span span, std::int64_t extent) {
  return span == Span::one ? 1 : span == Span::block ? kScaleBlock : std::max<std::int64_t>(extent, 1);
}

void quantize_band(const Pointers& pointers, const Task& output, const Band& band) {
  const Matrix& source = output.source;
  const auto read = [&](std::int64_t row, std::int64_t column) {
    if (row >= band.rows) return 0.0F;
    return static_cast<float>(
        load_element(source.dtype, pointers.source + source.byte_offset(band.matrix, band.begin + row, column)));
  };
  const std::int64_t height = length_of(output.rows, band.target_rows);
  const std::int64_t width = length_of(output.columns, source.columns);
  const std::int64_t down = output.rows == Span::all ? 1 : ceil_div(band.target_rows, height);
  for (std::int64_t block = 0; block < down * output.scales.columns; ++block) {
    const std::int64_t top = block / output.scales.columns * height;
    const std::int64_t left = block % output.scales.columns * width;
    const auto for_each = [&](const auto& visit) {
      for (std::int64_t row = top; row < std::min(top + height, band.target_rows); ++row) {
        for (std::int64_t column = left; column < std::min(left + width, source.columns); ++column) {
          visit(row, column, read(row, column));
        }
      }
    };
    float amax = 0;
    for_each(
        [&](std::int64_t, std::int64_t, float x) { amax = std::isfinite(x) ? std::max(amax, std::abs(x)) : amax; });
    const float scale = std::max(amax / largest_finite(output.data.dtype), std::numeric_limits<float>::min());
    for_each([&](std::int64_t row, std::int64_t column, float x) {
      write_as(pointers.data + output.data.byte_offset(band.matrix, band.target_row + row, column),
               float_to_fp8(output.data.dtype, std::isfinite(x) ? x / scale : NAN));
    });
    if (band.scale_matrix < 0) continue;
    const std::int64_t scale_row = output.rows == Span::all ? 0 : (band.target_row + top) / height;
    write_as(pointers.scales + output.scales.byte_offset(band.scale_matrix, scale_row, left / width), scale);
  }
}

void quantize_groups(const Pointers& pointers, const Task& output, const Ranges& ranges) {
  const bool per_group = output.rows == Span::all;
  std::int64_t used = 0;
  for (std::int64_t group = 0; const Range& range : ranges.groups) {
    const std::int64_t rows = range.end - range.begin;
    const std::int64_t padded = round_up<std::int64_t>(rows, kScaleBlock);
    quantize_band(pointers, output,
                  output.rows == Span::one ? Band{0, range.begin, rows, range.begin, rows}
                                           : Band{0, range.begin, rows, used, padded, per_group ? group : 0});
    used += padded;
    ++group;
  }
  const auto clear = [&](std::int64_t begin, std::int64_t end) {
    quantize_band(pointers, output, {0, 0, 0, begin, end - begin, per_group ? -1 : 0});
  };
  if (output.rows != Span::one) return clear(used, output.data.rows);
  clear(0, ranges.head);
  clear(ranges.groups.empty() ? ranges.head : ranges.groups.back().end, output.data.rows);
}

void run(const Pointers& pointers, const Task& task, const std::optional<Grouping>& groups) {
  const std::int64_t rows = task.source.rows;
  if (groups) {
    const Ranges ranges = ranges_of(*groups, pointers.numbers, rows);
    quantize_groups(pointers, task, ranges);
    if (pointers.report != nullptr) *pointers.report = ranges.report;
    return;
  }
  for (std::int64_t matrix = 0; matrix < task.source.batch; ++matrix) {
    quantize_band(pointers, task, {matrix, 0, rows, 0, rows, matrix});
  }
}

}  // namespace

void add_quantize_loops(PlanBuilder& plan, const Quantization& call) {
  call.for_each_output([&](const QuantizedOutput& output) {
    LaunchBuilder<Pointers> launch;
    launch.bind(launch.params.source, call.source);
    launch.bind(launch.params.data, output.data);
    launch.bind(launch.params.scales, output.scales);
    launch.point(launch.params.numbers, call.numbers);
    launch.point(launch.params.report, call.report);
    const Task task{call.source.matrix, output.rows, output.columns, output.data.matrix, output.scales.matrix};
    plan.add_loops(launch, [task, groups = call.groups](const Pointers& pointers) { run(pointers, task, groups); });
  });
}

}  // namespace raddle::detail
