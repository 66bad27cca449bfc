// A grouped call as the dense products that it stands for. Only for memory that the host can read.
#pragma once

#include <vector>

#include "src/plan/problem.hpp"

namespace raddle::detail::cpu {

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

/// Reads the numbers and clamps them.
Ranges ranges_of(const Grouping& groups, const void* numbers, std::int64_t extent);

struct Part {
  Problem problem;
  Arguments arguments;
};

struct Parts {
  std::vector<Part> parts;
  std::int32_t report = 0;
};

Parts parts_of(const Problem& problem, const Arguments& arguments);

}  // namespace raddle::detail::cpu
