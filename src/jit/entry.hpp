// A compiled kernel in a file, in the cache or in the package. It is a checksum and then the compiler's output. The
// checksum covers the key, so an entry under another's name counts as damaged.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "src/jit/file.hpp"
#include "src/jit/source.hpp"

namespace raddle::detail {

inline constexpr std::string_view kEntryExtension = ".kernel";

/// A digest of the source, the headers that it includes, its architecture and `compiler`.
std::string entry_key(const KernelSource& source, std::string_view compiler);

/// Nothing unless the file is a whole entry for this key.
std::optional<std::string> read_entry(const File& file, std::string_view key);

[[nodiscard]] bool write_entry(const File& file, std::string_view key, const std::string& payload);

}  // namespace raddle::detail
