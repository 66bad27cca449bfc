#include "cli/layout/expression.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstddef>
#include <system_error>
#include <vector>

#include "cli/layout/functions.hpp"
#include "cli/layout/text.hpp"

namespace raddle::detail::layout {
namespace {

// The longest list that can be valid: a layout, and a coordinate for each of its leaves.
constexpr std::size_t kMaxItems = kMaxLeaves + 1;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

// Evaluates as it reads, by recursive descent:
//
//   expression = layout { "o" layout }
//   layout     = primary [ ":" primary ]
//   primary    = integer | "_" | list | name list
//   list       = "(" expression { "," expression } [ "," ] ")"
//
// Only `list` recurses, so its limits on depth and length bound the stack and the memory for any input.
class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) {}

  Value parse() {
    const Value value = expression();
    if (next_token() != source_.size()) expected("the end of the expression");
    return value;
  }

 private:
  Value expression() {
    Value value = layout();
    for (std::size_t start = next_token(); accept('o'); start = next_token()) {
      value = call(start, "composition", {value, layout()});
    }
    return value;
  }

  Value layout() {
    const std::size_t start = next_token();
    const Value shape = primary();
    return accept(':') ? call(start, "make_layout", {shape, primary()}) : shape;
  }

  Value primary() {
    const std::size_t start = next_token();
    if (peek() == '(') {
      const std::vector<Value> items = list();
      try {
        return make_tuple_value(items);
      } catch (const LayoutError& error) {
        fail(start, error.what());
      }
    }
    if (is_letter(peek())) {
      while (is_letter(peek()) || is_digit(peek()) || peek() == '_') ++position_;
      const std::string_view name = source_.substr(start, position_ - start);
      return call(start, name, list());
    }
    // CuTe prints a compile-time 4 as _4; taking that lets its output be pasted here.
    const bool underscore = accept('_');
    if (is_digit(peek()) || peek() == '-') return IntTuple(integer());
    if (!underscore) expected("an integer, '(' or a function");
    return IntTuple(kAll);
  }

  std::vector<Value> list() {
    if (!accept('(')) expected("'(' after a function's name");
    if (++depth_ > kMaxDepth) fail(position_ - 1, fmt::format("nesting is limited to {} deep", kMaxDepth));
    std::vector<Value> items;
    while (items.empty() || !accept(')')) {
      if (items.size() == kMaxItems) fail(next_token(), fmt::format("a list is limited to {} leaves", kMaxLeaves));
      items.push_back(expression());
      if (!accept(',') && peek() != ')') expected("',' or ')'");
    }
    --depth_;
    return items;
  }

  Int integer() {
    const char* first = source_.data() + position_;
    Int value = 0;
    const auto [end, error] = std::from_chars(first, source_.data() + source_.size(), value);
    if (error == std::errc::invalid_argument) fail(position_, "'-' must be followed by a digit");
    if (error != std::errc() || value == kAll) fail(position_, "the integer does not fit in 64 bits");
    position_ += static_cast<std::size_t>(end - first);
    return value;
  }

  static Value call(std::size_t start, std::string_view name, const std::vector<Value>& arguments) {
    try {
      return call_function(name, arguments);
    } catch (const LayoutError& error) {
      fail(start, error.what());
    }
  }

  char peek() const { return position_ < source_.size() ? source_[position_] : '\0'; }

  // Skips spaces, and returns where the next token starts.
  std::size_t next_token() {
    while (is_space(peek())) ++position_;
    return position_;
  }

  bool accept(char token) {
    next_token();
    if (peek() != token) return false;
    ++position_;
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (position_ == source_.size()) fail(position_, fmt::format("expected {}, but the expression ends", what));
    const auto byte = static_cast<unsigned char>(peek());
    const std::string found =
        byte > ' ' && byte < 0x7f ? fmt::format("'{}'", peek()) : fmt::format("byte {:#04x}", byte);
    fail(position_, fmt::format("expected {}, but found {}", what, found));
  }

  [[noreturn]] static void fail(std::size_t position, std::string_view rule) {
    throw LayoutError(fmt::format("column {}: {}", position + 1, rule));
  }

  std::string_view source_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace

Evaluation evaluate_expression(std::string_view expression) {
  const Value value = Parser(expression).parse();
  return {value, to_string(value), offset_table(value)};
}

}  // namespace raddle::detail::layout
