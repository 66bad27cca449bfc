// Evaluates the expressions of `raddle layout`, such as "composition((4,3):(3,1), 6:2)".
#pragma once

#include <string>
#include <string_view>

#include "src/layout/value.hpp"

namespace raddle::detail::layout {

struct Evaluation {
  Value value;
  std::string text;   // one line, without a newline
  std::string table;  // whole lines of offsets; empty unless the value is a small layout
};

// Throws LayoutError, whose message starts with the column (from 1) of the part at fault.
Evaluation evaluate_expression(std::string_view expression);

}  // namespace raddle::detail::layout
