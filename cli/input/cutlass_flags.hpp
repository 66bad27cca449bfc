// The flags of cutlass_profiler that are not ours: other names for ours, and those that have little or no meaning here.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace raddle::detail::cli {

/// A word of `profile`'s command line, with our name for its flag. Absent if it asks for what always happens. Throws
/// UsageError, which names the flag, if it asks for what never does.
std::optional<std::string> translated_word(std::string_view word);

}  // namespace raddle::detail::cli
