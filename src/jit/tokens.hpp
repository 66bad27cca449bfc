// As much of C++'s lexical rules as it takes to tell code from comments and literals.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

namespace raddle::detail {

using Tokens = std::span<const std::string_view>;

/// Parts of `text`: its words and numbers, its literals with their quotes, and each other character that is not blank.
std::vector<std::string_view> tokens_of(std::string_view text);

constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace raddle::detail
