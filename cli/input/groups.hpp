// Where a grouped workload's groups lie in its operands, and how the library is told of them.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/input/workload.hpp"
#include "raddle/grouped.hpp"

namespace raddle::detail::cli {

inline constexpr std::int64_t kListAlignment = 64;  // elements: each matrix of a list starts a cache line

/// `rows` if the groups share N and K, else `depth` if they share M and N, else `list`.
Form form_for(const std::vector<Shape>& groups);

/// The workload with these groups, which must suit the form and must not be none.
Workload with_groups(Workload types, Form form, std::vector<Shape> groups);

/// Whether every group has the same value of this size.
bool all_share(const std::vector<Shape>& groups, std::int64_t Shape::*size);

/// One group's matrix within an operand, in elements.
struct Place {
  std::int64_t offset = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

struct Part {
  Shape shape;
  Place a;
  Place b;
  Place c;
  Place bias;
  Place d;
};

/// One for each group.
std::vector<Part> parts_of(const Workload& workload);

/// What unbound_views gives for a grouped workload. A list's A, B, C and D have rank 1, and hold all its matrices.
/// Throws Error (unsupported_type) for types, orders or a bias that the form cannot express.
Views grouped_views(const Workload& workload, Device device);

/// The contents of `views.table`, once the other views have their memory.
std::vector<std::int64_t> table_contents(const Workload& workload, const Views& views);

/// The library's arguments: the first for `rows` and `depth`, the second for `list`.
Groups groups_of(const Views& views);
GemmList list_of(const Workload& workload, const Views& views);

}  // namespace raddle::detail::cli
