// Lists of extents, with their ranges and random draws.
#include <random>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {
namespace {

/// `count` values from `first` to `last`. Those of a draw are in units of `step`.
struct Values {
  i64 first, last, step, count;
};

Values parse_range(const std::string& flag, const Words& parts) {
  const i64 step = parts.size() == 3 ? parse_integer(flag + "'s step", parts[2], 1) : 1;
  const i64 first = parse_integer(flag, parts[0]);
  const i64 last = parts.size() >= 2 ? parse_integer(flag, parts[1]) : first;
  return {first, last, step, (last - first) / step + 1};
}

Values parse_draw(const std::string& flag, const Words& parts) {
  const i64 step = parts.size() == 5 ? parse_integer(flag + "'s multiple", parts[4], 1) : 1;
  const i64 least = parse_integer(flag + "'s min", parts[1], parts[0] == "randlg2" ? 1 : 0);
  return {ceil_div(least, step), parse_integer(flag + "'s max", parts[2]) / step, step,
          parse_integer(flag + "'s count", parts[3], 1)};
}

i64 draw(const Values& values, bool logarithmic, std::mt19937_64& random) {
  const auto [low, high] = std::pair(static_cast<double>(values.first), static_cast<double>(values.last + 1));
  const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
  const double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
  return std::clamp(static_cast<i64>(value), values.first, values.last) * values.step;
}

}  // namespace

std::vector<i64> parse_extents(std::string_view flag, std::string_view text) {
  std::vector<i64> extents;
  std::seed_seq seed(flag.begin(), flag.end());  // the same command draws the same values, and each flag has its own
  std::optional<std::mt19937_64> random;         // seeding is slow, and most lists draw nothing
  for (const std::string lowered = lower_case(text); const std::string_view item : split(lowered, ',')) {
    const Words parts = split(item, ':');
    const bool drawn = has_word("rand randlg2", parts[0]);
    refuse_if(drawn ? parts.size() < 4 || parts.size() > 5 : parts.size() > 3 || std::ranges::count(parts, "") > 0,
              "{} has the item {}, but each must be a number, first:last[:step], or rand or randlg2 and then "
              ":min:max:count[:multiple]",
              flag, quoted_text(item));
    refuse_if(!extents.empty() && parts[0].size() == 3 && item[0] == '0',
              "{} has the item {}, but commas separate sizes: write thousands without them", flag, quoted_text(item));
    const Values values = (drawn ? parse_draw : parse_range)(std::string(flag), parts);
    refuse_if(values.last < values.first, "{} has the range {}, which holds no value", flag, quoted_text(item));
    refuse_if(extents.size() + static_cast<std::size_t>(values.count) > kMaxProblems,
              "{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
    if (drawn && !random) random.emplace(seed);
    for (i64 done = 0; done < values.count; ++done) {
      extents.push_back(drawn ? draw(values, parts[0] == "randlg2", *random) : values.first + done * values.step);
    }
  }
  return extents;
}

}  // namespace raddle::detail::cli
