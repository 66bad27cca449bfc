// The flags that describe a problem, its schedule and its filters, by name.
#pragma once

#include <string>
#include <string_view>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

/// The text of the flag with this name, or null if there is none. Letter case does not count, and `-` is `_`.
std::string* flag_named(std::string_view name, ProblemFlags& problem, ChoiceFlags& choice);

}  // namespace raddle::detail::cli
