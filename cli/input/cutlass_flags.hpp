// The flags of cutlass_profiler that are not ours: other names for ours, and those that have little or no meaning here.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace raddle::detail::cli {

/// Our name for a flag, without its dashes. One that is no alias stays as it is.
std::string our_name(std::string_view name);

/// Whether the flag, by our name, changes nothing here.
bool is_fixed(std::string_view name);

/// A word of `profile`'s command line, with our name for its flag. Absent if it asks for what always happens. Throws
/// UsageError, which names the flag, if it asks for what never does.
std::optional<std::string> translated_word(std::string_view word);

}  // namespace raddle::detail::cli
