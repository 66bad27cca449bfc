// Flags that hold lists, and the combinations of their values.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "cli/input/flags.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Counts the problems, and refuses too many before any is made.
class Census {
 public:
  std::size_t add(std::string_view flag, std::size_t values) {
    if (values > 1) lists_.push_back(fmt::format("{} has {} values", flag, values));
    problems_ *= values;
    if (problems_ <= kMaxProblems) return values;
    throw UsageError("{}, but a sweep may have at most {} problems", detail::joined(lists_, " and "), kMaxProblems);
  }

  [[nodiscard]] std::size_t problems() const { return problems_; }

 private:
  std::vector<std::string> lists_;
  std::size_t problems_ = 1;
};

/// Flags that are parsed together, and each of which may hold a list.
template <class Flags>
class Lists {
 public:
  Lists(const Flags& flags, Census& census) : given_(flags), census_(census) {}

  void add_words(std::string_view flag, std::string Flags::*field) {
    const std::string& text = given_.*field;
    const std::vector<std::string_view> items = split(text, ',');
    if (!text.empty() && std::find(items.begin(), items.end(), "") != items.end()) {
      throw UsageError("{} is {}, but no item of a list may be empty", flag, quoted_text(text));
    }
    add(flag, field, {items.begin(), items.end()});
  }

  void add_numbers(std::string_view flag, std::string Flags::*field, std::int64_t fallback = 0) {
    std::vector<std::string> items;
    for (const std::int64_t number : parse_extents(flag, given_.*field, fallback))
      items.push_back(std::to_string(number));
    add(flag, field, std::move(items));
  }

  void add_packing() {
    if (!given_.group_size.empty()) add_numbers("--group_size", &Flags::group_size);
    add_words("--zero_points", &Flags::zero_points);
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// What `parse` makes of each combination. The other flags are as in `flags`.
  template <class Result>
  [[nodiscard]] std::vector<Result> parsed(Result (*parse)(const Flags&), Flags flags) const {
    std::vector<Result> results;
    for (std::size_t index = 0; index < size_; ++index) {
      std::size_t rest = index;
      for (const auto& [field, items] : lists_) {
        flags.*field = items[rest % items.size()];
        rest /= items.size();
      }
      results.push_back(parse(flags));
    }
    return results;
  }

 private:
  void add(std::string_view flag, std::string Flags::*field, std::vector<std::string> items) {
    size_ *= census_.add(flag, items.size());
    lists_.emplace_back(field, std::move(items));
  }

  const Flags& given_;
  Census& census_;
  std::vector<std::pair<std::string Flags::*, std::vector<std::string>>> lists_;
  std::size_t size_ = 1;
};

}  // namespace raddle::detail::cli
