#include "cli/text/text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

namespace raddle::detail::cli {
namespace {

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::string_view trim(std::string_view text) {
  // The last two are the no-break space and the byte order mark.
  constexpr std::string_view kBlanks[] = {" ", "\t", "\r", "\n", "\xc2\xa0", "\xef\xbb\xbf"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::vector<std::string_view> split_exactly(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces = split_exactly(text, separator);
  std::transform(pieces.begin(), pieces.end(), pieces.begin(), trim);
  return pieces;
}

std::optional<std::int64_t> to_integer(std::string_view text) { return to_number<std::int64_t>(text); }
std::optional<double> to_real(std::string_view text) { return to_number<double>(text); }

std::size_t character_length(std::string_view text) {
  constexpr unsigned kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (const char letter : text.substr(1, length - 1)) {
    if ((letter & 0xc0) != 0x80) return 0;
    code = code << 6 | (static_cast<unsigned>(letter) & 0x3f);
  }
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kLeast[length] || code > 0x10ffff || surrogate || code == 0xfffe || code == 0xffff ? 0 : length;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::replace_if(
      result.begin(), result.end(), [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, ' ');
  return result;
}

std::string quoted_text(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return fmt::format("'{}{}'", printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

}  // namespace raddle::detail::cli
