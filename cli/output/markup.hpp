// Text in XML, SVG and HTML.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace raddle::detail::cli {

/// Safe between tags and in a quoted attribute. Control characters become spaces, and what is not UTF-8 becomes U+FFFD.
std::string escaped(std::string_view text);

/// Appends a line of markup. The caller escapes any text in it.
template <class... Values>
void add_line(std::string& markup, fmt::format_string<Values...> format, Values&&... values) {
  markup += fmt::format(format, std::forward<Values>(values)...);
  markup += '\n';
}

}  // namespace raddle::detail::cli
