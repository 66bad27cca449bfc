// The flags that were given, as typed, and the kinds of value that they hold.
#pragma once

#include <algorithm>
#include <map>

#include "cli/input/flag_table.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

inline constexpr std::size_t kMaxProblems = 1'000'000;

/// The first row of kFlags with a name. A literal that is not there does not compile.
struct FlagName {
  // NOLINTBEGIN(google-explicit-constructor)
  consteval FlagName(const char* name) : FlagName(*std::ranges::find(kFlags, name, &Flag::name)) {}
  constexpr FlagName(const Flag& row) : flag(std::ranges::find(kFlags, row.name, &Flag::name)) {}
  // NOLINTEND(google-explicit-constructor)

  const Flag* flag;
};

/// The readers give `fallback` for a flag that was not given. They throw UsageError, which names the flag.
class Flags {
 public:
  struct Setting {
    FlagName name;
    std::string_view text;
  };

  Flags() = default;
  Flags(std::initializer_list<Setting> settings) : Flags(Flags().with(settings)) {}

  /// In the table's order.
  [[nodiscard]] const std::map<const Flag*, std::string>& given() const { return texts_; }
  [[nodiscard]] bool has(FlagName name) const { return texts_.contains(name.flag); }
  [[nodiscard]] std::string operator[](FlagName name) const { return has(name) ? texts_.at(name.flag) : ""; }

  /// An empty text takes the flag away. A fixed flag is only checked.
  void set(FlagName name, std::string_view text);
  [[nodiscard]] Flags with(std::initializer_list<Setting> settings) const;

  /// Trimmed and in lower case.
  [[nodiscard]] std::string word(FlagName name) const { return lower_case(trim((*this)[name])); }
  [[nodiscard]] i64 integer(FlagName name, i64 fallback = 0, i64 least = 0, i64 most = kMaxExtent) const;
  [[nodiscard]] double real(FlagName name, double fallback) const;
  [[nodiscard]] bool boolean(FlagName name, bool fallback = false) const;
  /// The items of a list of patterns, each once.
  [[nodiscard]] std::vector<std::string> patterns(FlagName name) const;

  template <class Enum>
  [[nodiscard]] Enum named(FlagName name, Enum fallback) const {
    const std::optional<Enum> value = has(name) ? parse_name<Enum>(word(name)) : fallback;
    if (!value) refuse(name, "must be one of " + joined(names<Enum>(), ", "));
    return *value;
  }

  /// The message is as "--alpha is 'x', but " and then the rule.
  [[noreturn]] void refuse(FlagName name, std::string_view rule) const;

 private:
  std::map<const Flag*, std::string> texts_;
};

/// A word of `profile`'s command line, with our name in place of cutlass_profiler's alias. CLI11 cannot be given those,
/// since most have colons.
std::string without_alias(std::string_view word);

/// For the parts of a flag's value. `what` names the part.
i64 parse_integer(std::string_view what, std::string_view text, i64 least = 0, i64 most = kMaxExtent);
double parse_real(std::string_view what, std::string_view text);

/// Extents, inclusive ranges (first:last[:step]) and random draws (rand:min:max:count[:multiple]), separated by commas.
std::vector<i64> parse_extents(std::string_view flag, std::string_view text);

/// True also if there are no patterns.
bool matches_any(const std::vector<std::string>& patterns, std::string_view name);

}  // namespace raddle::detail::cli
