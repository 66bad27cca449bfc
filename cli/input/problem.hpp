// From flags that hold one value each to a workload. Everything here throws UsageError.
#pragma once

#include "cli/input/flags.hpp"
#include "cli/workload/workload.hpp"

namespace raddle::detail::cli {

/// Also refuses the flags that it does not take.
const Operation& parse_operation(const Flags& flags);

/// All but the sizes. --dtype counts as --A.
Workload parse_types(const Flags& flags);

/// The groups of --problem-sizes or --problem-sizes-file; none without those.
std::vector<Shape> parse_listed_groups(const Flags& flags);

/// `listed` is what parse_listed_groups gave.
Workload parse_workload(const Flags& flags, const std::vector<Shape>& listed = {});
/// The same, but quicker, since groups are left as a batch.
Workload parse_as_batch(const Flags& flags, const std::vector<Shape>& listed);

/// --dist, which is KIND[,key:value...], and --seed.
Data parse_data(const Flags& flags);

/// Without the flags that only fp8 inputs take.
Flags without_fp8(const Flags& flags);

// In any letter case.
std::optional<Order> to_order(std::string_view text);
std::optional<WeightFormat> to_format(std::string_view text);
/// The name that we use for a type that has several.
std::string plain_type_name(std::string_view text);

/// As 128x128x64. A part that is no whole number is -1.
std::vector<i64> to_sizes(std::string_view text);

std::string format_names();

}  // namespace raddle::detail::cli
