#include "src/jit/tokens.hpp"

#include <algorithm>
#include <string>

namespace raddle::detail {
namespace {

std::size_t length_through(std::string_view text, std::string_view end, std::size_t from) {
  const std::size_t at = text.find(end, from);
  return at == std::string_view::npos ? text.size() : at + end.size();
}

/// Up to the first `end` that no backslash escapes. A line's end closes it too.
std::size_t escaped_length(std::string_view text, char end) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != end && text[at] != '\n') at += text[at] == '\\' ? 2U : 1U;
  return std::min(at + 1, text.size());
}

std::size_t token_length(std::string_view text) {
  if (text.starts_with("//")) return escaped_length(text, '\n');
  if (text.starts_with("/*")) return length_through(text, "*/", 2);
  if (text[0] == '"' || text[0] == '\'') return escaped_length(text, text[0]);
  if (text.starts_with("R\"")) {
    return length_through(text, ")" + std::string(text.substr(2, text.find('(') - 2)) + '"', 2);
  }
  const bool is_number = text[0] >= '0' && text[0] <= '9';
  const auto end =
      std::ranges::find_if_not(text, [&](char c) { return is_word_character(c) || (is_number && c == '\''); });
  return std::max<std::size_t>(static_cast<std::size_t>(end - text.begin()), 1);
}

}  // namespace

std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\f\v\\"), text.size()));
    if (text.empty()) return tokens;
    const std::string_view token = text.substr(0, token_length(text));
    if (!token.starts_with("//") && !token.starts_with("/*")) tokens.push_back(token);
    text.remove_prefix(token.size());
  }
}

}  // namespace raddle::detail
