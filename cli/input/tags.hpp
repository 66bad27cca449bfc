// cutlass_profiler's --tags: columns of the user's own, the same in every row.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::detail::cli {

using Tags = std::vector<std::pair<std::string, std::string>>;

/// "key:value,key:value". Throws UsageError.
Tags parse_tags(std::string_view text);

}  // namespace raddle::detail::cli
