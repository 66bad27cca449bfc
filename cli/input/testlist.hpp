// --testlist-file: a CSV file whose first column holds kernels, and whose others are named after flags.
#pragma once

#include <functional>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

inline constexpr std::size_t kMaxTestlistRows = 100'000;

/// Calls `use` with each row's flags: its cells, and where it has none, those `given`. Returns the names of the columns
/// that are no flag. Any UsageError, `use`'s too, starts with a line and a column.
std::vector<std::string> read_testlist(std::string_view bytes, const Flags& given,
                                       const std::function<void(const Flags&)>& use);

}  // namespace raddle::detail::cli
