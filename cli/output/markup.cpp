#include "cli/output/markup.hpp"

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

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
