// fmt's formatting engine, compiled once. In header-only mode every file would spend seconds on its own copy, and fmt's
// own library would become a dependency of everyone who links raddle. Naming a function here makes it available.
#define FMT_HEADER_ONLY 1
#include <fmt/format.h>

#include <cstdio>
#include <string>

namespace raddle::detail {

[[gnu::used]] constexpr std::string (*kFormat)(fmt::string_view, fmt::format_args) = &fmt::vformat;
[[gnu::used]] constexpr void (*kPrint)(fmt::string_view, fmt::format_args) = &fmt::vprint;
[[gnu::used]] constexpr void (*kPrintToFile)(std::FILE*, fmt::string_view, fmt::format_args) = &fmt::vprint;

}  // namespace raddle::detail
