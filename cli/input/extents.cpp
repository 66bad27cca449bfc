// Lists of extents, with their ranges and random draws.
#include <random>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {
namespace {

struct ExtentList {
  std::string_view flag;
  std::mt19937_64 random;
  std::vector<i64> extents{};

  void add_range(std::string_view item, const Words& parts) {
    require_form(parts.size() <= 3 && std::ranges::count(parts, "") == 0, item);
    const i64 step = parts.size() == 3 ? number("'s step", parts[2], 1) : 1;
    const i64 first = number("", parts[0], 0);
    const i64 last = parts.size() >= 2 ? number("", parts[1], 0) : first;
    require_values(item, first, last, (last - first) / step + 1);
    for (i64 value = first; value <= last; value += step) extents.push_back(value);
  }

  void add_draws(std::string_view item, const Words& parts) {
    require_form(parts.size() == 4 || parts.size() == 5, item);
    const bool logarithmic = parts[0] == "randlg2";
    const i64 multiple = parts.size() == 5 ? number("'s multiple", parts[4], 1) : 1;
    const i64 first = ceil_div(number("'s min", parts[1], logarithmic ? 1 : 0), multiple);
    const i64 last = number("'s max", parts[2], 0) / multiple;
    const i64 count = number("'s count", parts[3], 1);
    require_values(item, first, last, count);
    const auto [low, high] = std::pair(static_cast<double>(first), static_cast<double>(last + 1));
    for (i64 done = 0; done < count; ++done) {
      const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
      const double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
      extents.push_back(std::clamp(static_cast<i64>(value), first, last) * multiple);
    }
  }

  [[nodiscard]] i64 number(std::string_view role, std::string_view text, i64 least) const {
    return parse_integer(fmt::format("{}{}", flag, role), text, least);
  }

  void require_form(bool holds, std::string_view item) const {
    refuse_if(!holds,
              "{} has the item {}, but each must be a number, first:last[:step], or rand or randlg2 and then "
              ":min:max:count[:multiple]",
              flag, quoted_text(item));
  }

  void require_values(std::string_view item, i64 first, i64 last, i64 count) const {
    refuse_if(last < first, "{} has the range {}, which holds no value", flag, quoted_text(item));
    refuse_if(extents.size() + static_cast<std::size_t>(count) > kMaxProblems,
              "{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
  }
};

}  // namespace

std::vector<i64> parse_extents(std::string_view flag, std::string_view text) {
  // The same command draws the same values, and each flag has its own.
  std::seed_seq seed(flag.begin(), flag.end());
  ExtentList list{flag, std::mt19937_64(seed)};
  for (const std::string_view item : split(text, ',')) {
    const Words parts = split(item, ':');
    has_word("rand randlg2", parts[0]) ? list.add_draws(item, parts) : list.add_range(item, parts);
  }
  return std::move(list.extents);
}

}  // namespace raddle::detail::cli
