// From flags that hold one value each to a workload. Everything here throws UsageError.
#pragma once

#include "cli/input/flags.hpp"
#include "cli/workload/workload.hpp"

namespace raddle::detail::cli {

/// Also refuses the flags that it does not take.
const Operation& parse_operation(const Flags& flags);

/// --dist, which is KIND[,key:value...], and --seed.
Data parse_data(const Flags& flags);

/// All but the sizes. --dtype counts as --A.
Workload parse_types(const Flags& flags);

/// The groups of --problem-sizes or --problem-sizes-file; none without those.
std::vector<Shape> parse_listed_groups(const Flags& flags);

/// `listed` is what parse_listed_groups gave.
Workload parse_workload(const Flags& flags, const std::vector<Shape>& listed = {});
/// The same, but quicker, since groups are left as a batch.
Workload parse_as_batch(const Flags& flags, const std::vector<Shape>& listed);

/// Without the flags that only fp8 inputs take.
inline Flags without_fp8(const Flags& flags) {
  return flags.with({{"--recipe", ""}, {"--fast_accum", ""}, {"--output_scale", ""}, {"--amax", ""}});
}

inline std::optional<Order> to_order(std::string_view text) {
  if (has_word("row t", lower_case(text))) return Order::row;
  return has_word("column col n", lower_case(text)) ? std::optional(Order::column) : std::nullopt;
}

inline auto to_format(std::string_view text) { return parse_name<WeightFormat>(lower_case(trim(text))); }
inline const std::string kFormatNames = joined(names<WeightFormat>(), ", ");

/// The name that we use for a type that has several.
inline std::string plain_type_name(std::string_view text) {
  std::string name = lower_case(trim(text));
  if (name == "s8" || name == "int8") return "i8";
  if (name == "s32" || name == "int32") return "i32";
  return name == "fe4m3" || name == "fe5m2" ? name.substr(1) : name;
}

}  // namespace raddle::detail::cli
