// From a grouped call's views to the normal form.
#pragma once

#include "raddle/grouped.hpp"
#include "src/plan/validate.hpp"

namespace raddle::detail {

inline constexpr std::int64_t kMaxGroups = 65536;

/// What concerns the groups alone. They divide rows, and `device` is that of the operand named `other`.
Grouping validate_numbers(const Groups& groups, Device device, std::string_view other);

/// Groups that divide D's columns come back as the transposed call, in which they divide its rows.
Call validate_groups(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                     const Epilogue& epilogue, const Options& options, Purpose purpose);

Call validate_list(const GemmList& list, const Options& options, Purpose purpose);

}  // namespace raddle::detail
