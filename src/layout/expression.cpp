#include "src/layout/expression.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <system_error>
#include <vector>

#include "src/layout/functions.hpp"
#include "src/layout/text.hpp"

namespace raddle::detail::layout {
namespace {

// The longest list that can be valid: a layout, and a coordinate for each of its leaves.
constexpr std::size_t kMaxItems = kMaxLeaves + 1;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

// Evaluates as it reads, by recursive descent:
//
//   expression = [ pointer "o" ] layout [ [ "o" | "_" ] pointer | "o" integer ] { "o" layout }
//   layout     = primary [ ":" primary ]
//   primary    = integer | "_" | list | name list | name "<" integer "," integer "," integer ">"
//   pointer    = [ space "_" ] "ptr[" integer "b](" address ")"
//   list       = "(" expression { "," expression } [ "," ] ")"
//
// CuTe prints a pointer before a tensor's layout, and a pointer or an offset between a swizzle and its layout.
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
    if (pointer()) require('o');
    Value value = layout();
    if (const auto* swizzle = std::get_if<Swizzle>(&value)) value = after_swizzle(*swizzle);
    for (std::size_t start = next_token(); accept('o'); start = next_token()) {
      value = call(start, "composition", {value, layout()});
    }
    return value;
  }

  Value after_swizzle(Swizzle swizzle) {
    const std::size_t start = next_token();
    if (!accept('o') && !accept('_')) return swizzle;
    Int offset = 0;
    if (const std::optional<Pointer> place = pointer()) {
      // Before a pointer, a swizzle acts on the addresses of bytes. The result's acts on the indices of elements.
      const Int base = swizzle.base + 3 - std::countr_zero(place->bits);
      if (base < 0) fail(start, fmt::format("the swizzle would split elements of {} bits", place->bits));
      const Int period = Int{1} << std::min<Int>(swizzle.base + swizzle.bits + magnitude(swizzle.shift), 56);
      offset = static_cast<Int>(place->address % static_cast<std::uint64_t>(period) * 8 / place->bits);
      swizzle =
          std::get<Swizzle>(call(start, "swizzle", {IntTuple(swizzle.bits), IntTuple(base), IntTuple(swizzle.shift)}));
    } else {
      const Value next = layout();
      const auto* number = std::get_if<IntTuple>(&next);
      if (number == nullptr || !number->is_integer()) return call(start, "composition", {swizzle, next});
      offset = number->leaf(0);
      if (offset < 0) fail(start, "the offset under a swizzle must not be negative");
    }
    require('o');
    auto result = std::get<SwizzledLayout>(call(start, "composition", {swizzle, layout()}));
    result.offset = offset;
    if (offset != 0) call(start, "cosize", {result});  // which refuses offsets that overflow
    return result;
  }

  struct Pointer {
    std::uint32_t bits;  // of an element
    std::uint64_t address;
  };

  // An address that is no hexadecimal number, such as "unset", counts as 0.
  std::optional<Pointer> pointer() {
    const std::size_t start = next_token();
    if (!word().ends_with("ptr") || !accept('[')) {
      position_ = start;
      return std::nullopt;
    }
    const Int bits = static_integer();
    if (bits < 1 || bits > 1024 || (bits & (bits - 1)) != 0)
      fail(start, "an element's bits must be a power of two up to 1024");
    for (const char token : {'b', ']', '('}) require(token);
    const std::string_view address = word();
    require(')');
    Pointer result{static_cast<std::uint32_t>(bits), 0};
    if (address.starts_with("0x"))
      std::from_chars(address.data() + 2, address.data() + address.size(), result.address, 16);
    return result;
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
      const std::string_view name = word();
      if (name == "Sw" || name == "S" || name == "Swizzle") return call(start, "swizzle", template_arguments());
      return call(start, name, list());
    }
    // CuTe prints a compile-time 4 as _4; taking that lets its output be pasted here.
    const bool underscore = accept('_');
    if (is_digit(peek()) || peek() == '-') return IntTuple(integer());
    if (!underscore) expected("an integer, '(' or a function");
    return IntTuple(kAll);
  }

  std::vector<Value> template_arguments() {
    std::vector<Value> items;
    for (const char token : {'<', ',', ','}) {
      require(token);
      items.emplace_back(IntTuple(static_integer()));
    }
    require('>');
    return items;
  }

  std::string_view word() {
    const std::size_t start = position_;
    while (is_letter(peek()) || is_digit(peek()) || peek() == '_') ++position_;
    return source_.substr(start, position_ - start);
  }

  Int static_integer() {
    accept('_');
    if (!is_digit(peek()) && peek() != '-') expected("an integer");
    return integer();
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
    if (peek() == '@') fail(position_, "a stride with '@' gives coordinates, but strides must be integers");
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

  void require(char token) {
    if (!accept(token)) expected(fmt::format("'{}'", token));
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
