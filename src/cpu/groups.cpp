#include "src/cpu/groups.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "src/cpu/tile.hpp"
#include "src/numeric/convert.hpp"

namespace raddle::detail::cpu {
namespace {

std::int64_t integer_at(const void* data, const Matrix& matrix, std::int64_t row, std::int64_t column = 0) {
  const std::byte* const address = static_cast<const std::byte*>(data) + byte_offset(matrix, 0, row, column);
  return matrix.dtype == DType::i64 ? read_as<std::int64_t>(address) : read_as<std::int32_t>(address);
}

/// The range is of rows or of K, as the groups have it.
Part part_of(const Problem& problem, const Arguments& arguments, int group, const Range& range) {
  const std::int64_t begin = range.begin;
  const std::int64_t end = range.end;
  Part part{problem, arguments};
  part.problem.groups.reset();
  if (group == kNoGroup) {
    part.problem.a.columns = part.problem.b.rows = 0;
    part.problem.bias.reset();
  }
  // Narrows a matrix to the group's own, and to the range along the axes named.
  const auto narrow = [&](Matrix& matrix, const void* data, bool rows, bool columns) -> const void* {
    const std::int64_t offset = byte_offset(matrix, std::max(group, 0), rows ? begin : 0, columns ? begin : 0);
    if (rows) matrix.rows = end - begin;
    if (columns) matrix.columns = end - begin;
    matrix.batch = 1;
    return matrix.empty() ? nullptr : static_cast<const std::byte*>(data) + offset;
  };
  const bool rows = problem.grouped() == Grouped::rows;
  auto& [a, b, d, c, bias, activation, tf32, groups, fp8, gate, gathers, expression, extras] = part.problem;
  part.arguments.a = narrow(a, arguments.a, rows, !rows);
  part.arguments.b = narrow(b, arguments.b, !rows, false);
  part.arguments.d = const_cast<void*>(narrow(d, arguments.d, rows, false));
  if (c) part.arguments.c = narrow(*c, arguments.c, rows, false);
  if (bias) part.arguments.bias = narrow(*bias, arguments.bias, false, false);
  if (part.problem.k() == 0) fp8.scaling = Scaling::none;
  if (fp8.scaling == Scaling::none) return part;
  part.arguments.a_scales = narrow(fp8.a.matrix, arguments.a_scales, rows, false);
  part.arguments.b_scales = narrow(fp8.b.matrix, arguments.b_scales, false, false);
  if (!rows && fp8.scaling == Scaling::block) {
    const auto skip_blocks = [&](const void*& data, const Matrix& matrix) {
      data = static_cast<const std::byte*>(data) + byte_offset(matrix, 0, 0, range.padded_begin / kScaleBlock);
    };
    skip_blocks(part.arguments.a_scales, fp8.a.matrix);
    skip_blocks(part.arguments.b_scales, fp8.b.matrix);
  }
  return part;
}

Parts divided(const Problem& problem, const Arguments& arguments, const Grouping& groups) {
  const std::int64_t extent = groups.form == Grouped::rows ? problem.m() : problem.k();
  const auto [ranges, head, report] = ranges_of(groups, arguments.numbers, extent);
  Parts result{{}, report};
  if (problem.d.empty()) return result;
  for (int group = 0; const Range& range : ranges) {
    if (range.end > range.begin || !groups.keeps_empty)
      result.parts.push_back(part_of(problem, arguments, group, range));
    ++group;
  }
  if (groups.framed()) {
    result.parts.push_back(part_of(problem, arguments, kNoGroup, {0, head}));
    result.parts.push_back(part_of(problem, arguments, kNoGroup, {ranges.empty() ? head : ranges.back().end, extent}));
  }
  return result;
}

/// Nothing if the list's entry is bad.
std::optional<Part> listed(const Problem& problem, const Arguments& arguments, const Grouping& groups, int index) {
  std::array<std::int64_t, 3> shape{};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape.at(axis) = integer_at(arguments.numbers, groups.numbers, index, static_cast<std::int64_t>(axis));
    if (shape.at(axis) < 0 || shape.at(axis) > INT32_MAX) return std::nullopt;
  }
  const auto [m, n, k] = shape;
  const bool no_result = m == 0 || n == 0;
  bool good = true;
  const auto place = [&](Matrix& matrix, int column, std::int64_t rows, std::int64_t columns, bool used) {
    const std::int64_t address = integer_at(arguments.addresses, groups.addresses, index, column);
    const std::int64_t pitch = integer_at(arguments.pitches, groups.pitches, index, column);
    const bool by_columns = matrix.row_stride == 1;
    matrix = {matrix.dtype, rows, columns, 1, by_columns ? 1 : pitch, by_columns ? pitch : 1};
    if (no_result || !used) matrix.batch = matrix.batch_stride = 0;
    good = good && (matrix.empty() || (address != 0 && address % size_of(matrix.dtype) == 0));
    return std::bit_cast<void*>(address);
  };
  Part part{problem, arguments};
  part.problem.groups.reset();
  part.arguments.a = place(part.problem.a, 0, m, k, true);
  part.arguments.b = place(part.problem.b, 1, k, n, true);
  part.arguments.d = place(part.problem.d, 2, m, n, true);
  const float beta = arguments.beta.address() != nullptr ? *arguments.beta.address() : arguments.beta.value();
  if (part.problem.c) part.arguments.c = place(*part.problem.c, groups.addresses.columns == 4 ? 3 : 2, m, n, beta != 0);
  return good ? std::optional(part) : std::nullopt;
}

}  // namespace

Ranges ranges_of(const Grouping& groups, const void* numbers, std::int64_t extent) {
  const bool counts = groups.counting == Counting::sizes || groups.counting == Counting::masked;
  Ranges result;
  std::int64_t end = 0;
  std::int64_t padded = 0;
  for (int index = 0; index < groups.numbers.rows; ++index) {
    const std::int64_t number = integer_at(numbers, groups.numbers, index);
    const std::int64_t begin = groups.counting == Counting::masked ? 0 : end;
    end = counts ? begin + std::clamp<std::int64_t>(number, 0, extent - begin) : std::clamp(number, begin, extent);
    const bool overflows = groups.padded && end > begin && padded + end - begin > extent;
    const bool is_head = groups.counting == Counting::borders && index == 0;
    if (result.report == 0 && (number != (counts ? end - begin : end) || (overflows && !is_head)))
      result.report = index + 1;
    if (is_head) {
      result.head = end;
      continue;
    }
    result.groups.push_back(groups.padded
                                ? Range{std::min(padded, extent), std::min(padded + end - begin, extent), padded}
                                : Range{begin, end, padded});
    padded += round_up<std::int64_t>(end - begin, kScaleBlock);
  }
  return result;
}

Parts parts_of(const Problem& problem, const Arguments& arguments) {
  const Grouping& groups = problem.groups.value();
  if (groups.form != Grouped::list) return divided(problem, arguments, groups);
  Parts result;
  for (int index = 0; index < groups.count; ++index) {
    const std::optional<Part> part = listed(problem, arguments, groups, index);
    if (part) result.parts.push_back(*part);
    if (!part && result.report == 0) result.report = index + 1;
  }
  return result;
}

}  // namespace raddle::detail::cpu
