// Small tools for the text of flags and files.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::detail::cli {

/// A flag or an input file breaks a rule. The program exits with 2.
class UsageError : public std::runtime_error {
 public:
  template <class... Values>
  explicit UsageError(fmt::format_string<Values...> format, Values&&... values)
      : std::runtime_error(fmt::format(format, std::forward<Values>(values)...)) {}
};

/// Anything as the text of a cell or an attribute. A real has six digits. What is absent or not finite is empty.
struct Text {
  Text() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Text(double value) : text(std::isfinite(value) ? fmt::format("{:g}", value) : "") {}
  template <class Value>
  Text(const Value& value) : text(fmt::format("{}", value)) {}
  template <class Value>
  Text(const std::optional<Value>& value) : text(value ? Text(*value).text : "") {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
};

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// The pieces between separators, trimmed, with the empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);
/// Whether `word` is one of `words`, which are separated by spaces.
bool has_word(std::string_view words, std::string_view word);

/// Absent unless the whole text is one number that fits.
std::optional<std::int64_t> to_integer(std::string_view text);
std::optional<double> to_real(std::string_view text);
/// true, 1, false or 0, in any letter case.
std::optional<bool> to_boolean(std::string_view text);

/// UTF-8 with \n line ends, from a file's UTF-8, UTF-16 or Windows-1252 with any line ends.
std::string decoded(std::string_view bytes);

/// Control characters become spaces, so that text from a file cannot steer a terminal. Bytes that are no character of
/// XML's become U+FFFD.
std::string printable(std::string_view text);
/// Printable, cut short and in quotes, for a message.
std::string quoted_text(std::string_view text);

}  // namespace raddle::detail::cli
