#include "cli/output/markup.hpp"

#include <bit>

#include "cli/input/text.hpp"

namespace raddle::detail::cli {
namespace {

/// The bytes in the first character, or 0 if they are not the UTF-8 of one that XML allows.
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

}  // namespace

std::string escaped(std::string_view text) {
  const std::string visible = printable(text);
  std::string result;
  for (std::string_view rest = visible; !rest.empty();) {
    const std::size_t length = character_length(rest);
    if (std::string_view("&<>\"'").find(rest.front()) != std::string_view::npos) {
      result += fmt::format("&#{};", static_cast<int>(rest.front()));
    } else {
      result += length == 0 ? "\xef\xbf\xbd" : rest.substr(0, length);
    }
    rest.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

}  // namespace raddle::detail::cli
