// Groups that divide an axis, for the operations that take them.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/group_table/host.hpp"
#include "raddle/grouped.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {

inline constexpr std::int64_t kMaxGroups = 65536;

/// An array of i32 or i64, and a vector as a column. `device` is that of the operand named `other`.
Matrix checked_integers(Name name, const ConstView& view, Device device, int rank, Name other);

int checked_count(std::int64_t groups);

/// What concerns the groups alone. They divide rows.
Grouping validate_numbers(const Groups& groups, Device device, Name other);

// The rest is for memory that the host can read.

std::int64_t integer_at(const void* data, const Matrix& matrix, std::int64_t row, std::int64_t column = 0);

/// Where a group lies on the axis that the groups divide.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t padded_begin = 0;  // once each group is padded
};

struct Ranges {
  std::vector<Range> groups;
  std::int64_t head = 0;  // where the first starts
  std::int32_t report = 0;
};

/// Reads the numbers and clamps them, as the table kernel does.
Ranges ranges_of(const Grouping& groups, const void* numbers, std::int64_t extent);

}  // namespace raddle::detail
