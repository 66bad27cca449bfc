#include "cli/input/flags.hpp"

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

Mode parse_mode(const Flags& flags) {
  const std::string word = flags.has("--mode") ? flags.word("--mode") : "profile";
  if (has_word("dry_run dry", word)) return Mode::dry_run;
  flags.require(has_word("profile trace enumerate", word), "--mode", "must be profile, trace, dry_run or enumerate");
  return word == "profile" ? Mode::profile : word == "trace" ? Mode::trace : Mode::enumerate;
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

}  // namespace raddle::detail::cli
