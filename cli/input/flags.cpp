#include "cli/input/flags.hpp"

#include <random>
#include <set>

namespace raddle::detail::cli {

void Flags::set(FlagName name, std::string_view text) {
  const Flag& flag = *name.flag;
  given.erase(&flag);
  if (!text.empty() && flag.role != kFixed) given[&flag] = text;
  if (text.empty() || flag.role != kFixed) return;
  refuse_if(flag.value.empty(), "{} is cutlass_profiler's, and has no meaning here: {}", flag.name, flag.help);
  for (const std::string_view item : split(text, ',')) {
    const std::string word = to_boolean(item) ? Text(*to_boolean(item)).text : "";
    refuse_if(!has_word(flag.value, lower_case(item)) && !has_word(flag.value, word),
              "{} is {}, but here it must be {}: {}", flag.name, quoted_text(text),
              joined(split(flag.value, ' '), " or "), flag.help);
  }
}

Flags Flags::with(Settings settings) const {
  Flags flags = *this;
  for (const auto& [name, text] : settings) flags.set(name, text);
  return flags;
}

std::vector<std::string> Flags::patterns(FlagName name) const {
  constexpr std::size_t kMaxPatterns = 100'000;
  const std::string text = (*this)[name];
  std::vector<std::string> patterns;
  for (std::set<std::string_view> seen; const std::string_view pattern : split(text, ',')) {
    if (!pattern.empty() && seen.insert(pattern).second) patterns.emplace_back(pattern);
    refuse_if(patterns.size() > kMaxPatterns, "{} may have at most {} patterns", name.flag->name, kMaxPatterns);
  }
  require(!patterns.empty() || !has(name), name, "that holds no pattern");
  return patterns;
}

std::string without_alias(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  const Flag* const flag = std::ranges::find(kFlags, name, &Flag::alias);
  return fmt::format("{}{}", name.empty() || flag == std::end(kFlags) ? name : flag->name, word.substr(name.size()));
}

i64 parse_integer(std::string_view what, std::string_view text, i64 least, i64 most) {
  if (const auto value = to_number(trim(text)); value >= least && value <= most) return *value;
  throw UsageError("{} is {}, but must be a whole number from {} to {}", what, quoted_text(text), least, most);
}

double parse_real(std::string_view what, std::string_view text) {
  if (const auto value = to_number<double>(trim(text)); value && std::isfinite(*value)) return *value;
  throw UsageError("{} is {}, but must be a finite number", what, quoted_text(text));
}

std::vector<i64> parse_extents(std::string_view flag, std::string_view text) {
  std::vector<i64> extents;
  // The same command draws the same values, and each flag has its own.
  std::seed_seq seed(flag.begin(), flag.end());
  std::mt19937_64 random(seed);
  for (const std::string_view item : split(text, ',')) {
    const Words parts = split(item, ':');
    const bool logarithmic = parts[0] == "randlg2";
    const bool drawn = logarithmic || parts[0] == "rand";
    refuse_if(drawn ? parts.size() < 4 || parts.size() > 5 : parts.size() > 3 || std::ranges::count(parts, "") > 0,
              "{} has the item {}, but each must be a number, first:last[:step], or rand or randlg2 and then "
              ":min:max:count[:multiple]",
              flag, quoted_text(item));
    const auto part = [&](std::size_t index, const char* name, i64 least, i64 fallback = 1) {
      return index < parts.size() ? parse_integer(fmt::format("{}{}", flag, name), parts[index], least) : fallback;
    };
    const i64 step = drawn ? part(4, "'s multiple", 1) : part(2, "'s step", 1);
    const i64 first = drawn ? ceil_div(part(1, "'s min", logarithmic ? 1 : 0), step) : part(0, "", 0);
    const i64 last = drawn ? part(2, "'s max", 0) / step : part(1, "", 0, first);
    refuse_if(last < first, "{} has the range {}, which holds no value", flag, quoted_text(item));
    const i64 count = drawn ? part(3, "'s count", 1) : (last - first) / step + 1;
    refuse_if(extents.size() + static_cast<std::size_t>(count) > kMaxProblems,
              "{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
    for (i64 done = 0; !drawn && done < count; ++done) extents.push_back(first + done * step);
    const auto [low, high] = std::pair(static_cast<double>(first), static_cast<double>(last + 1));
    for (i64 done = 0; drawn && done < count; ++done) {
      const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
      const double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
      extents.push_back(std::clamp(static_cast<i64>(value), first, last) * step);
    }
  }
  return extents;
}

}  // namespace raddle::detail::cli
