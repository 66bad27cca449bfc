// A grouped call as the dense products that it stands for. Only for memory that the host can read.
#pragma once

#include <vector>

#include "src/plan/problem.hpp"

namespace raddle::detail::cpu {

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
