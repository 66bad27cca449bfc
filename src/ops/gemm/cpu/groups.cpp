#include "src/ops/gemm/cpu/loops.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "src/ops/gemm/cpu/tile.hpp"
#include "src/ops/groups/groups.hpp"

namespace raddle::detail::cpu {
namespace {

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
  const auto narrow = [&](Buffer buffer, Matrix& matrix, bool rows, bool columns, std::int64_t first_block = 0) {
    const std::int64_t offset = matrix.byte_offset(std::max(group, 0), rows ? begin : 0, columns ? begin : first_block);
    if (rows) matrix.rows = end - begin;
    if (columns) matrix.columns = end - begin;
    matrix.batch = 1;
    part.arguments[buffer].address = matrix.empty() ? nullptr : arguments.address_of({buffer, offset});
  };
  const bool rows = problem.grouped() == Grouped::m_grouped;
  auto& [a, b, d, c, bias, activation, tf32, groups, fp8, gate, gathers, has_second_product, exponentials, packed,
         expression, extras] = part.problem;
  narrow(Buffer::a, a, rows, !rows);
  narrow(Buffer::b, b, !rows, false);
  narrow(Buffer::d, d, rows, false);
  if (c) narrow(Buffer::c, *c, rows, false);
  if (bias) narrow(Buffer::bias, *bias, false, false);
  if (part.problem.k() == 0) fp8.scaling = Scaling::none;
  const std::int64_t first_block = !rows && fp8.scaling == Scaling::block ? range.padded_begin / kScaleBlock : 0;
  narrow(Buffer::a_scales, fp8.a.matrix, rows, false, first_block);
  narrow(Buffer::b_scales, fp8.b.matrix, false, false, first_block);
  return part;
}

Parts divided(const Problem& problem, const Arguments& arguments, const Grouping& groups) {
  const std::int64_t extent = groups.form == Grouped::m_grouped ? problem.m() : problem.k();
  const auto [ranges, head, report] = ranges_of(groups, arguments[Buffer::numbers].address, extent);
  Parts result{{}, report};
  if (problem.d.empty()) return result;
  for (int group = 0; const Range& range : ranges) {
    if (range.end > range.begin || !groups.keeps_empty)
      result.parts.push_back(part_of(problem, arguments, group, range));
    ++group;
  }
  if (groups.covers_rest()) {
    result.parts.push_back(part_of(problem, arguments, kNoGroup, {0, head}));
    result.parts.push_back(part_of(problem, arguments, kNoGroup, {ranges.empty() ? head : ranges.back().end, extent}));
  }
  return result;
}

/// Nothing if the list's entry is bad.
std::optional<Part> listed(const Problem& problem, const Arguments& arguments, const Grouping& groups, int index) {
  std::array<std::int64_t, 3> shape{};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape.at(axis) =
        integer_at(arguments[Buffer::numbers].address, groups.numbers, index, static_cast<std::int64_t>(axis));
    if (shape.at(axis) < 0 || shape.at(axis) > INT32_MAX) return std::nullopt;
  }
  const auto [m, n, k] = shape;
  const bool no_result = m == 0 || n == 0;
  bool good = true;
  const auto place = [&](Matrix& matrix, int column, std::int64_t rows, std::int64_t columns, bool used) {
    const std::int64_t address = integer_at(arguments[Buffer::addresses].address, groups.addresses, index, column);
    const std::int64_t ld = integer_at(arguments[Buffer::pitches].address, groups.pitches, index, column);
    const bool by_columns = matrix.row_stride == 1;
    matrix = {matrix.dtype, rows, columns, 1, by_columns ? 1 : ld, by_columns ? ld : 1};
    if (no_result || !used) matrix.batch = matrix.batch_stride = 0;
    good = good && (matrix.empty() || (address != 0 && address % size_of(matrix.dtype) == 0));
    return std::bit_cast<void*>(address);
  };
  Part part{problem, arguments};
  part.problem.groups.reset();
  part.arguments[Buffer::a].address = place(part.problem.a, 0, m, k, true);
  part.arguments[Buffer::b].address = place(part.problem.b, 1, k, n, true);
  part.arguments[Buffer::d].address = place(part.problem.d, 2, m, n, true);
  const float beta = arguments.value_of(Buffer::beta);
  if (part.problem.c)
    part.arguments[Buffer::c].address = place(*part.problem.c, groups.addresses.columns == 4 ? 3 : 2, m, n, beta != 0);
  return good ? std::optional(part) : std::nullopt;
}

}  // namespace

Parts parts_of(const Problem& problem, const Arguments& arguments) {
  const Grouping& groups = problem.groups.value();
  if (groups.form != Grouped::pointer_array) return divided(problem, arguments, groups);
  Parts result;
  for (int index = 0; index < groups.count; ++index) {
    const std::optional<Part> part = listed(problem, arguments, groups, index);
    if (part) result.parts.push_back(*part);
    if (!part && result.report == 0) result.report = index + 1;
  }
  return result;
}

}  // namespace raddle::detail::cpu
