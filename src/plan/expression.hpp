// Users' expressions. A KernelConfig is a plain struct, so it holds only a number that stands for one.
#pragma once

#include <string>
#include <vector>

#include "src/plan/validate.hpp"

namespace raddle::detail {

struct ExpressionText {
  std::string text;
  std::vector<std::string> names;

  friend bool operator==(const ExpressionText&, const ExpressionText&) = default;
};

/// Checks the expression, and adds it to a call whose operands are set.
void add_expression(Call& call, const Expression& expression);

/// Of a number that add_expression() gave. It lives as long as the process.
const ExpressionText& expression_text(u64 number);

}  // namespace raddle::detail
