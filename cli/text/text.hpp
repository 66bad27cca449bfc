// Small tools for the text of flags and files.
#pragma once

#include <fmt/format.h>

#include <charconv>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// A flag or an input file breaks a rule. The program exits with 2.
class UsageError : public std::runtime_error {
 public:
  template <class... Values>
  explicit UsageError(fmt::format_string<Values...> format, Values&&... values)
      : std::runtime_error(fmt::format(format, std::forward<Values>(values)...)) {}
};

template <class... Values>
void refuse_if(bool is_wrong, fmt::format_string<Values...> format, Values&&... values) {
  if (is_wrong) throw UsageError(format, std::forward<Values>(values)...);
}

/// Anything as the text of a cell or an attribute. A real has six digits, and is empty unless it is finite.
struct Text {
  Text() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Text(double value) : text(std::isfinite(value) ? fmt::format("{:g}", value) : "") {}
  Text(const auto& value) : text(fmt::format("{}", value)) {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
};

using Words = std::vector<std::string_view>;

std::string_view trim(std::string_view text);
/// The pieces between separators, trimmed, with the empty ones.
Words split(std::string_view text, char separator);

/// Whether `word` is one of `words`, which are separated by spaces.
inline bool has_word(std::string_view words, std::string_view word) {
  for (std::size_t start = 0, end = 0; end != words.npos && !word.empty(); start = end + 1) {
    end = words.find(' ', start);
    if (words.substr(start, end - start) == word) return true;
  }
  return false;
}

inline std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lowered;
}

/// Absent unless the whole text is one number that fits.
template <class Number = i64>
std::optional<Number> to_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && stop == text.end() ? std::optional(value) : std::nullopt;
}

/// true, 1, false or 0, in any letter case.
inline std::optional<bool> to_boolean(std::string_view text) {
  const std::string word = lower_case(trim(text));
  return has_word("true 1 false 0", word) ? std::optional(has_word("true 1", word)) : std::nullopt;
}

/// UTF-8 with \n line ends, from a file's UTF-8, UTF-16 or Windows-1252 with any line ends.
std::string decoded(std::string_view bytes);

/// Control characters become spaces, so that text from a file cannot steer a terminal. Bytes that are no character of
/// XML's become U+FFFD.
std::string printable(std::string_view text);

/// Printable, cut short and in quotes, for a message.
inline std::string quoted_text(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return fmt::format("'{}{}'", printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

}  // namespace raddle::detail::cli
