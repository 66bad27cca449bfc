// Small tools for the text of flags and files.
#pragma once

#include <fmt/format.h>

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

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split_exactly(std::string_view text, char separator);
/// The same, trimmed.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Absent unless the whole text is one number that fits.
std::optional<std::int64_t> to_integer(std::string_view text);
std::optional<double> to_real(std::string_view text);

/// Control characters become spaces, so that text from a file cannot steer a terminal.
std::string printable(std::string_view text);

/// The bytes in the first character, or 0 if they are not the UTF-8 of one that XML allows.
std::size_t character_length(std::string_view text);

/// Printable, cut short and in quotes, for a message.
std::string quoted_text(std::string_view text);

}  // namespace raddle::detail::cli
