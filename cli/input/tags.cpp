#include "cli/input/tags.hpp"

#include <set>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

Tags parse_tags(std::string_view text) {
  if (text.empty()) return {};
  Tags tags;
  std::set<std::string_view> keys;
  for (const std::string_view item : split(text, ',')) {
    const std::size_t colon = item.find(':');
    const std::string_view key = trim(item.substr(0, colon));
    if (colon == std::string_view::npos || key.empty() || !keys.insert(key).second) {
      throw UsageError("--tags has the item {}, but each must be key:value, with a key of its own", quoted_text(item));
    }
    tags.emplace_back(printable(key), trim(item.substr(colon + 1)));
  }
  return tags;
}

}  // namespace raddle::detail::cli
