// As much of C++'s lexical rules as it takes to tell code from comments and literals.
#pragma once

#include <string_view>
#include <vector>

namespace raddle::detail {

/// Parts of `text`: its words and numbers, its literals with their quotes, and each other character that is not blank.
std::vector<std::string_view> tokens_of(std::string_view text);

constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

}  // namespace raddle::detail
