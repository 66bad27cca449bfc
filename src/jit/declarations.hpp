// The declarations at namespace scope of a C++ source that has not been preprocessed, as far as its tokens tell.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

namespace raddle::detail {

using Words = std::set<std::string_view>;

struct Declaration {
  std::vector<std::string_view> tokens;  // without those of directives
  Words mentions;                        // its tokens, and those of the macros among them
  Words names;                           // empty if it can take effect without being named, as an operator does
};

/// Nothing if the brackets do not match, which the branches of an `#if` can bring about.
std::optional<std::vector<Declaration>> declarations_of(std::string_view text);

}  // namespace raddle::detail
