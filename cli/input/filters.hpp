// Flags that are named after a column of `profile`, and keep the kernels whose row would have one of their values.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::detail::cli {

struct FilterColumn {
  enum class Kind : unsigned char { number, word, boolean };

  std::string_view name;
  Kind kind = Kind::number;
};

std::span<const FilterColumn> filter_columns();

/// The text of each flag, by its column.
using FilterFlags = std::map<std::string_view, std::string>;

struct Filter {
  std::string_view column;
  std::string text;              // as typed
  std::set<std::string> values;  // as the column spells them
};

/// Those that were given. Throws UsageError.
std::vector<Filter> parse_filters(const FilterFlags& flags);

}  // namespace raddle::detail::cli
