#include "cli/input/flags.hpp"

#include <random>
#include <set>

namespace raddle::detail::cli {
namespace {

void check_fixed(const Flag& flag, std::string_view text) {
  if (flag.value.empty())
    throw UsageError("{} is cutlass_profiler's, and has no meaning here: {}", flag.name, flag.help);
  for (const std::string_view item : split(text, ',')) {
    if (has_word(flag.value, lower_case(item)) || has_word(flag.value, Text(to_boolean(item)).text)) continue;
    throw UsageError("{} is {}, but here it must be {}: {}", flag.name, quoted_text(text),
                     joined(split(flag.value, ' '), " or "), flag.help);
  }
}

void check_room(std::string_view flag, const std::vector<i64>& extents, i64 more) {
  if (extents.size() + static_cast<std::size_t>(more) <= kMaxProblems) return;
  throw UsageError("{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
}

/// first[:last[:step]]
void add_range(std::vector<i64>& extents, std::string_view flag, std::string_view item) {
  const std::vector<std::string_view> parts = split(item, ':');
  if (parts.size() > 3 || std::ranges::count(parts, "") > 0) {
    throw UsageError("{} has the item {}, but each must be a number or first:last[:step]", flag, quoted_text(item));
  }
  const i64 first = parse_integer(flag, parts[0]);
  const i64 last = parts.size() > 1 ? parse_integer(flag, parts[1]) : first;
  const i64 step = parts.size() > 2 ? parse_integer(fmt::format("{}'s step", flag), parts[2], 1) : 1;
  if (last < first) throw UsageError("{} has the range {}, which ends before it starts", flag, quoted_text(item));
  check_room(flag, extents, (last - first) / step + 1);
  for (i64 extent = first; extent <= last; extent += step) extents.push_back(extent);
}

/// rand:min:max:count[:multiple], or randlg2 for values whose logarithms are spread evenly.
void add_random(std::vector<i64>& extents, std::string_view flag, std::string_view item, std::mt19937_64& random) {
  const std::vector<std::string_view> parts = split(item, ':');
  const bool logarithmic = parts[0] == "randlg2";
  if ((!logarithmic && parts[0] != "rand") || parts.size() < 4 || parts.size() > 5) {
    throw UsageError("{} has the item {}, but a random one must be rand or randlg2, then :min:max:count[:multiple]",
                     flag, quoted_text(item));
  }
  const auto part = [&](std::size_t index, const char* name, i64 least) {
    return index < parts.size() ? parse_integer(fmt::format("{}'s {}", flag, name), parts[index], least) : 1;
  };
  const i64 count = part(3, "count", 1);
  const i64 multiple = part(4, "multiple", 1);
  const i64 first = ceil_div(part(1, "min", logarithmic ? 1 : 0), multiple);
  const i64 last = part(2, "max", 0) / multiple;
  if (last < first) throw UsageError("{} has the range {}, which holds no value", flag, quoted_text(item));
  check_room(flag, extents, count);
  const auto low = static_cast<double>(first);
  const auto high = static_cast<double>(last + 1);
  for (i64 done = 0; done < count; ++done) {
    const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
    const double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
    extents.push_back(std::clamp(static_cast<i64>(value), first, last) * multiple);
  }
}

}  // namespace

void Flags::set(FlagName name, std::string_view text) {
  if (text.empty()) {
    texts_.erase(name.flag);
  } else if (name.flag->role == kFixed) {
    check_fixed(*name.flag, text);
  } else {
    texts_[name.flag] = text;
  }
}

Flags Flags::with(std::initializer_list<Setting> settings) const {
  Flags flags = *this;
  for (const auto& [name, text] : settings) flags.set(name, text);
  return flags;
}

i64 Flags::integer(FlagName name, i64 fallback, i64 least, i64 most) const {
  return has(name) ? parse_integer(name.flag->name, (*this)[name], least, most) : fallback;
}

double Flags::real(FlagName name, double fallback) const {
  return has(name) ? parse_real(name.flag->name, (*this)[name]) : fallback;
}

bool Flags::boolean(FlagName name, bool fallback) const {
  const std::optional<bool> value = has(name) ? to_boolean((*this)[name]) : fallback;
  if (!value) refuse(name, "must be true or false");
  return *value;
}

std::vector<std::string> Flags::patterns(FlagName name) const {
  constexpr std::size_t kMaxPatterns = 100'000;
  const std::string text = (*this)[name];
  std::vector<std::string> patterns;
  std::set<std::string_view> seen;
  for (const std::string_view pattern : split(text, ',')) {
    if (!pattern.empty() && seen.insert(pattern).second) patterns.emplace_back(pattern);
    if (patterns.size() > kMaxPatterns)
      throw UsageError("{} may have at most {} patterns", name.flag->name, kMaxPatterns);
  }
  if (patterns.empty() && has(name)) refuse(name, "that holds no pattern");
  return patterns;
}

void Flags::refuse(FlagName name, std::string_view rule) const {
  throw UsageError("{} is {}, but {}", name.flag->name, quoted_text((*this)[name]), rule);
}

std::string without_alias(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  const Flag* const flag = std::ranges::find(kFlags, name, &Flag::alias);
  if (name.empty() || flag == std::end(kFlags)) return std::string(word);
  return fmt::format("{}{}", flag->name, word.substr(name.size()));
}

i64 parse_integer(std::string_view what, std::string_view text, i64 least, i64 most) {
  if (const auto value = to_integer(trim(text)); value >= least && value <= most) return *value;
  throw UsageError("{} is {}, but must be a whole number from {} to {}", what, quoted_text(text), least, most);
}

double parse_real(std::string_view what, std::string_view text) {
  if (const auto value = to_real(trim(text)); value && std::isfinite(*value)) return *value;
  throw UsageError("{} is {}, but must be a finite number", what, quoted_text(text));
}

std::vector<i64> parse_extents(std::string_view flag, std::string_view text) {
  std::vector<i64> extents;
  // The same command draws the same values, and each flag has its own.
  std::seed_seq seed(flag.begin(), flag.end());
  std::mt19937_64 random(seed);
  for (const std::string_view item : split(text, ',')) {
    item.starts_with("rand") ? add_random(extents, flag, item, random) : add_range(extents, flag, item);
  }
  return extents;
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
  return patterns.empty() || std::ranges::any_of(patterns, [name](const auto& each) { return matches(each, name); });
}

}  // namespace raddle::detail::cli
