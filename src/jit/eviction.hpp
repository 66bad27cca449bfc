// Keeps the kernel cache within its size limit.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace raddle::detail {

/// Of the files that a process keeps beside the entries while it compiles one.
inline constexpr std::string_view kTemporaryPrefix = ".raddle-partial-";

/// In bytes, from RADDLE_CACHE_MB. Throws Error (invalid_argument) unless that is unset or a whole number.
std::uintmax_t cache_limit();

/// Removes the entries that were used longest ago until the rest fit `limit`, and what killed processes left behind.
/// It leaves every other file alone. A process that is reading a removed entry still gets all of it.
void evict(const std::filesystem::path& folder, std::uintmax_t limit);

}  // namespace raddle::detail
