#include "src/ops/gemm/problem/validate.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <cmath>
#include <cstdlib>

namespace raddle::detail {
namespace {

using Token = std::string_view;  // into the text
using Tokens = std::vector<Token>;

constexpr std::size_t kLongestText = 4096;
constexpr std::size_t kDeepest = 64;

// A kernel has a copy of the expression for each accumulator of a thread. These follow NVRTC's time for them.
constexpr int kOperatorCost = 1;
constexpr int kCallCost = 8;
constexpr int kLongCallCost = 64;
constexpr int kMostCost = 400;

bool is_among(Token token, std::initializer_list<Token> list) { return std::ranges::find(list, token) != list.end(); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) { return std::isalpha(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }
bool is_number(Token token) { return !token.empty() && is_digit(token[token.size() > 1 && token[0] == '.' ? 1 : 0]); }
bool is_name(Token token) {
  return !token.empty() && is_letter(token[0]) && !is_among(token, {"and", "or", "not", "xor", "bitand", "bitor"});
}

bool is_integer(Token number) {
  const bool hex = number.starts_with("0x") || number.starts_with("0X");
  return number.find_first_of(hex ? ".pP" : ".eE") == Token::npos;
}

[[noreturn]] void refuse_at(const std::string& text, Token token, std::string_view rule) {
  refuse("the expression '{:.200}' has '{}' at character {}, {}", text, token, token.data() - text.data() + 1, rule);
}

Tokens tokens_of(Token text) {
  constexpr Token kSpaces = " \t\r\n\v\f";
  Tokens tokens;
  for (std::size_t at = text.find_first_not_of(kSpaces); at != Token::npos; at = text.find_first_not_of(kSpaces, at)) {
    const Token pair = text.substr(at, 2);
    const bool number = is_number(pair);
    const auto continues = [&](std::size_t end) {
      const bool signs_exponent =
          Token("+-").find(text[end]) != Token::npos && Token("eEpP").find(text[end - 1]) != Token::npos;
      return is_letter(text[end]) || is_digit(text[end]) || (number && (text[end] == '.' || signs_exponent));
    };
    std::size_t end = at + (is_among(pair, {"==", "!=", "<=", ">=", "&&", "||", "<<", ">>", "::", "//", "/*"}) ? 2 : 1);
    while ((number || is_letter(text[at])) && end < text.size() && continues(end)) ++end;
    tokens.push_back(text.substr(at, end - at));
    at = end;
  }
  return tokens;
}

/// Of calling a function, in its f32 form or its double one.
int cost_of_calling(Token name) {
  if (is_among(name, {"float", "min", "max", "abs", "relu"})) return kOperatorCost;
  if (name.ends_with('f')) name.remove_suffix(1);
  if (is_among(name, {"fmin", "fmax", "fabs", "fma", "copysign"})) return kOperatorCost;
  const bool is_long = is_among(name, {"sin", "cos", "tan", "sincos", "pow", "fmod", "remainder", "lgamma", "tgamma",
                                       "j0", "j1", "jn", "y0", "y1", "yn", "cyl_bessel_i0", "cyl_bessel_i1"});
  return is_long ? kLongCallCost : kCallCost;
}

void check_cost(const std::string& text, const Tokens& tokens) {
  int cost = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const Token token = tokens[at];
    if (is_name(token)) {
      if (at + 1 < tokens.size() && tokens[at + 1] == "(") cost += cost_of_calling(token);
    } else if (!is_number(token) && !is_among(token, {"(", ")", ",", ":"})) {
      cost += token == "/" ? kCallCost : kOperatorCost;
    }
  }
  if (cost <= kMostCost) return;
  refuse(
      "the expression '{:.200}' costs {} to compile, but the limit is {}: an operator costs {}, a division or a call "
      "{}, "
      "and a long function such as sinf or powf {}",
      text, cost, kMostCost, kOperatorCost, kCallCost, kLongCallCost);
}

/// With the first of these, a mistake would be reported in the kernel around the text, and not in it.
void check_punctuation(const std::string& text, const Tokens& tokens) {
  struct Level {
    bool is_call = false;
    int open_conditions = 0;
  };
  std::vector<Level> levels(1);
  Token before;
  for (const Token token : tokens) {
    if (is_among(token, {";", "{", "}", "[", "]", "#", "\"", "'", "\\", "//", "/*"}) || token[0] == '\0' ||
        (token == ")" && levels.size() == 1)) {
      refuse_at(text, token, "but it must be a single expression, without comments");
    }
    if (token == "(") levels.push_back({is_name(before)});
    if (token == ")") levels.pop_back();
    if (levels.size() > kDeepest + 1)
      refuse_at(text, token, fmt::format("but parentheses may be only {} deep", kDeepest));
    Level& level = levels.back();
    level.open_conditions += token == "?" ? 1 : token == ":" ? -1 : 0;
    if (token == "," && (!level.is_call || level.open_conditions > 0)) {
      refuse_at(text, token, "but a comma may only part a function's arguments; write a decimal as 0.5f");
    }
    if (token == "=") refuse_at(text, token, "but it gives a value and assigns nothing; compare with ==");
    if (token.size() > 1 && token[0] == '0' && is_digit(token[1]) && is_integer(token)) {
      refuse_at(text, token, "which C++ reads as octal; leave out the 0");
    }
    before = token;
  }
  if (levels.size() > 1) refuse("the expression '{}' has a '(' that is never closed", text);
}

/// Follows the types of the operands, as far as the text shows them, and stops at what it does not understand.
class Arithmetic {
 public:
  Arithmetic(const std::string& text, const Tokens& tokens) : text_(text), tokens_(tokens) {}

  void check() { conditional(); }

 private:
  struct Operand {
    enum class Type : unsigned char { unknown, real, integer };

    Type type = Type::unknown;  // as after a call or a cast, which mean what they say
    double value = NAN;         // of a constant integer
    bool is_long = false;
    bool is_unsigned = false;
  };
  using Type = Operand::Type;

  static constexpr int kEquality = 6;
  static constexpr int kOrder = 7;

  /// C++'s, rising from 1; 0 for what is no binary operator.
  static int precedence(Token token) {
    static const std::array<Tokens, 10> kLevels{{{"||", "or"},
                                                 {"&&", "and"},
                                                 {"|", "bitor"},
                                                 {"^", "xor"},
                                                 {"&", "bitand"},
                                                 {"==", "!="},
                                                 {"<", "<=", ">", ">="},
                                                 {"<<", ">>"},
                                                 {"+", "-"},
                                                 {"*", "/", "%"}}};
    for (int level = 1; const Tokens& operators : kLevels) {
      if (std::ranges::find(operators, token) != operators.end()) return level;
      ++level;
    }
    return 0;
  }

  static bool is_type(Token token) {
    return is_among(token, {"float", "double", "int", "unsigned", "signed", "long", "short", "char", "bool"});
  }

  static Type common_type(Operand left, Operand right) {
    if (left.type == Type::real || right.type == Type::real) return Type::real;
    return left.type == right.type ? left.type : Type::unknown;
  }

  [[nodiscard]] Token peek() const { return at_ < tokens_.size() ? tokens_[at_] : Token(); }
  Token next() { return at_ < tokens_.size() ? tokens_[at_++] : Token(); }
  bool take(Token token) { return peek() == token && !next().empty(); }
  void expect(Token token) {
    if (!take(token)) at_ = tokens_.size();
  }

  Operand conditional() {
    const Operand first = binary(1);
    if (!take("?")) return first;
    const Operand chosen = conditional();
    expect(":");
    return {common_type(chosen, conditional())};
  }

  Operand binary(int least) {
    Operand left = unary();
    for (int before = 0; precedence(peek()) >= least;) {
      const Token token = next();
      const int level = precedence(token);
      if (level == before && (level == kEquality || level == kOrder)) {
        refuse_at(text_, token, "but comparisons do not chain; join them with &&");
      }
      left = apply(token, left, binary(level + 1));
      before = level;
    }
    return left;
  }

  [[nodiscard]] Operand apply(Token token, Operand left, Operand right) const {
    const Type type = common_type(left, right);
    if (token == "^" && (type == Type::real || !std::isnan(left.value + right.value))) {
      refuse_at(text_, token, "which is no power in C++; use powf, or multiply");
    }
    const int level = precedence(token);
    if (level <= precedence("&&") || level == kEquality || level == kOrder) return {Type::integer};
    if (type != Type::integer) return {type};
    if (token == "/" && std::fmod(left.value, right.value) != 0) {
      refuse_at(text_, token, "which divides integers and drops the fraction; write one of them as 2.0f");
    }
    Operand result{type, NAN, left.is_long, left.is_unsigned};
    if (token == "<<" || token == ">>") {
      result.value = std::floor(left.value * std::exp2(token == "<<" ? right.value : -right.value));
      return representable(token, result);
    }
    result.is_long |= right.is_long;
    result.is_unsigned |= right.is_unsigned;
    if (token == "+" || token == "-") result.value = left.value + (token == "+" ? right.value : -right.value);
    if (token == "*" || token == "/") result.value = token == "*" ? left.value * right.value : left.value / right.value;
    return representable(token, result);
  }

  [[nodiscard]] Operand representable(Token token, Operand constant) const {
    const double limit = std::exp2((constant.is_long ? 63 : 31) + (constant.is_unsigned ? 1 : 0));
    if (constant.value >= limit || constant.value < (constant.is_unsigned ? 0 : -limit)) {
      refuse_at(text_, token,
                fmt::format("whose result overflows {}; write its numbers as floats, such as 2.0f",
                            constant.is_unsigned ? "an unsigned integer"
                            : constant.is_long   ? "a long"
                                                 : "an int"));
    }
    return constant;
  }

  /// C++ gives a literal the first type that holds it, and tries the unsigned ones for a hexadecimal.
  [[nodiscard]] Operand literal(Token number) const {
    const double value = std::strtod(std::string(number).c_str(), nullptr);
    const bool says_long = number.find_first_of("lL") != Token::npos;
    const bool is_unsigned = number.find_first_of("uU") != Token::npos ||
                             (number.starts_with('0') && !says_long && value > INT_MAX && value <= UINT_MAX);
    return representable(number,
                         {Type::integer, value, says_long || value > (is_unsigned ? UINT_MAX : INT_MAX), is_unsigned});
  }

  Operand unary() {
    take("::");
    const Token token = next();
    if (is_among(token, {"+", "-", "~", "!", "not"})) {
      Operand operand = unary();
      if (token == "-") operand.value = -operand.value;
      if (token == "+" || token == "-") return representable(token, operand);
      return {token == "~" ? operand.type : Type::integer};
    }
    if (is_number(token)) return is_integer(token) ? literal(token) : Operand{Type::real};
    if (token == "true" || token == "false") return {Type::integer, token == "true" ? 1.0 : 0.0};
    if (token == "(") return parenthesised();
    if (is_name(token)) return named(token);
    at_ = tokens_.size();
    return {};
  }

  Operand parenthesised() {
    const std::size_t first = at_;
    while (is_type(peek())) next();
    if (at_ > first && take(")")) {
      unary();
      return {};
    }
    at_ = first;
    const Operand inner = conditional();
    expect(")");
    return inner;
  }

  Operand named(Token name) {
    if (take("::")) return unary();
    if (name == "static_cast" && take("<")) {
      while (is_type(peek())) next();
      expect(">");
    }
    if (!take("(")) return {Type::real};
    if (peek() != ")") conditional();
    while (take(",")) conditional();
    expect(")");
    return {};
  }

  const std::string& text_;
  const Tokens& tokens_;
  std::size_t at_ = 0;
};

}  // namespace

void check_expression_text(const ExpressionText& expression) {
  const std::string& text = expression.text;
  if (text.size() > kLongestText)
    refuse("the expression has {} characters, but the limit is {}", text.size(), kLongestText);
  const Tokens tokens = tokens_of(text);
  if (tokens.empty()) refuse("the expression is empty");
  check_cost(text, tokens);
  check_punctuation(text, tokens);
  Arithmetic(text, tokens).check();
  for (const std::string& name : expression.names) {
    if (std::ranges::find(tokens, name) == tokens.end())
      refuse("an extra is named '{}', but the expression '{:.200}' never uses it", name, text);
  }
}

}  // namespace raddle::detail
