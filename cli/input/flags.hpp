// The flags that were given, as typed, and the kinds of value that they hold.
#pragma once

#include <map>

#include "cli/input/flag_table.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {

inline constexpr std::size_t kMaxProblems = 1'000'000;

/// `what` names a flag or a part of its value.
i64 parse_integer(std::string_view what, std::string_view text, i64 least = 0, i64 most = kMaxExtent);
double parse_real(std::string_view what, std::string_view text);

/// Extents, inclusive ranges (first:last[:step]) and random draws (rand:min:max:count[:multiple]), separated by commas.
std::vector<i64> parse_extents(std::string_view flag, std::string_view text);

/// The first row of kFlags with a name. A literal that is not there does not compile.
struct FlagName {
  // NOLINTBEGIN(google-explicit-constructor)
  consteval FlagName(const char* name) : FlagName(*std::ranges::find(kFlags, name, &Flag::name)) {}
  constexpr FlagName(const Flag& row) : flag(std::ranges::find(kFlags, row.name, &Flag::name)) {}
  // NOLINTEND(google-explicit-constructor)

  const Flag* flag;
};

/// The readers give `fallback` for a flag that was not given. They throw UsageError, which names the flag.
struct Flags {
  struct Setting {
    FlagName name;
    std::string_view text;
  };
  using Settings = std::initializer_list<Setting>;

  Flags() = default;
  Flags(Settings settings) : Flags(Flags().with(settings)) {}

  [[nodiscard]] bool has(FlagName name) const { return given.contains(name.flag); }
  [[nodiscard]] std::string operator[](FlagName name) const { return has(name) ? given.at(name.flag) : ""; }

  /// An empty text takes the flag away. A fixed flag is only checked.
  void set(FlagName name, std::string_view text);
  [[nodiscard]] Flags with(Settings settings) const;

  [[nodiscard]] std::string word(FlagName name) const { return lower_case(trim((*this)[name])); }
  [[nodiscard]] i64 integer(FlagName name, i64 fallback = 0, i64 least = 0, i64 most = kMaxExtent) const {
    return has(name) ? parse_integer(name.flag->name, (*this)[name], least, most) : fallback;
  }
  [[nodiscard]] double real(FlagName name, double fallback) const {
    return has(name) ? parse_real(name.flag->name, (*this)[name]) : fallback;
  }
  [[nodiscard]] bool boolean(FlagName name, bool fallback = false) const {
    if (!has(name)) return fallback;
    require(to_boolean((*this)[name]).has_value(), name, "must be true or false");
    return *to_boolean((*this)[name]);
  }
  template <class Enum>
  [[nodiscard]] Enum named(FlagName name, Enum fallback) const {
    const std::optional<Enum> value = has(name) ? parse_name<Enum>(word(name)) : fallback;
    if (!value) require(false, name, "must be one of " + joined(names<Enum>(), ", "));
    return *value;
  }
  /// The items of a list of patterns, each once.
  [[nodiscard]] std::vector<std::string> patterns(FlagName name) const;

  /// The message is as "--alpha is 'x', but " and then the rule.
  void require(bool holds, FlagName name, std::string_view rule) const {
    if (!holds) throw UsageError("{} is {}, but {}", name.flag->name, quoted_text((*this)[name]), rule);
  }

  std::map<const Flag*, std::string> given;  // in the table's order
};

enum class Mode { profile, trace, dry_run, enumerate };
Mode parse_mode(const Flags& flags);

/// A word of `profile`'s command line, with our name in place of cutlass_profiler's alias. CLI11 cannot be given those,
/// since most have colons.
std::string without_alias(std::string_view word);

inline bool matches_any(const std::vector<std::string>& patterns, std::string_view name, bool without_any = true) {
  return patterns.empty() ? without_any
                          : std::ranges::any_of(patterns, [&](auto& each) { return matches(each, name); });
}

}  // namespace raddle::detail::cli
