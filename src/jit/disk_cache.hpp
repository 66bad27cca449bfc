// Compiled kernels on disk, shared by every process of a user.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "src/jit/source.hpp"

namespace raddle::detail {

/// RADDLE_CACHE_DIR if it is set, else raddle/ in the user's cache folder.
std::filesystem::path cache_directory();

/// Makes the folder if it is missing.
bool can_write_cache();

/// What cached_compile() would find without compiling. That counts as a use of the entry.
std::optional<std::string> find_cached(const KernelSource& source, std::string_view compiler);

/// The bytes that `compile` returned for this source, the headers that it includes and this `compiler` (its name,
/// version and options), from the cache if they are there and whole. If another thread or process is compiling them,
/// this waits for its result. A cache that cannot be used only costs time.
std::string cached_compile(const KernelSource& source, std::string_view compiler,
                           const std::function<std::string()>& compile);

}  // namespace raddle::detail
