#include "src/ops/gemm/problem/validate.hpp"

#include <algorithm>
#include <cctype>

namespace raddle::detail {
namespace {

void check_name(const std::string& name, const std::vector<std::string>& earlier) {
  const auto is_letter = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_');
  };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, is_letter) || (name[0] >= '0' && name[0] <= '9')) {
    refuse("an extra is named '{:.80}', but that must be an identifier of up to 64 characters", name);
  }
  if (name == "acc" || std::ranges::find(earlier, name) != earlier.end())
    refuse("an extra is named '{}', but that name is taken", name);
}

Matrix checked_extra(const std::string& name, const ConstView& view, const Call& call) {
  const Problem& problem = call.op;
  Matrix matrix = checked_matrix(name.c_str(), view, call.device, 0);
  if (!is_float(view.dtype)) {
    refuse<Error::Kind::unsupported_type>("{} is {}, but an extra must be f16, bf16 or f32", name, name_of(view.dtype));
  }
  const auto fits = [](std::int64_t extent, std::int64_t wanted) { return extent == 1 || extent == wanted; };
  if (!fits(matrix.rows, problem.m()) || !fits(matrix.columns, problem.n()) || !fits(matrix.batch, problem.batch())) {
    refuse("{} is {}, but each of its extents must be 1 or that of {}x{}x{}", name, shape_of(view), problem.batch(),
           problem.m(), problem.n());
  }
  matrix.batch = problem.batch();
  return matrix;
}

}  // namespace

void add_expression(Call& call, const Expression& expression) {
  if (expression.extras.size() > kMostExtras) {
    refuse("the expression has {} extras, but the limit is {}", expression.extras.size(), kMostExtras);
  }
  if (call.op.d.dtype == DType::i32) {
    refuse<Error::Kind::unsupported_type>("`D` is i32, but an expression gives a floating-point result");
  }
  if (call.op.d.dtype == DType::f64) refuse<kUnsupported>("`D` is f64, but an expression is evaluated in f32");
  ExpressionText text{expression.text, {}};
  for (const auto& [name, value] : expression.extras) {
    check_name(name, text.names);
    Arguments::Argument& argument = call.arguments[extra_slot(text.names.size())];
    text.names.push_back(name);
    if (const auto* view = std::get_if<ConstView>(&value)) {
      call.op.extras.emplace_back(checked_extra(name, *view, call));
      argument.address = view->data;
    } else {
      call.op.extras.emplace_back();
      argument.number = std::get<double>(value);
    }
  }
  call.op.expression = expression_number(text, check_expression_text);
}

}  // namespace raddle::detail
