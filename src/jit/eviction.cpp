#include "src/jit/eviction.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "src/core/digest.hpp"
#include "src/jit/entry.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kDefaultMegabytes = 1024;

struct StoredEntry {
  fs::file_time_type last_use;
  std::uintmax_t bytes;
  fs::path path;
};

/// An entry's name ends in a dash, its key and the extension.
bool is_entry(const fs::path& path) {
  const std::string stem = path.stem();
  const std::size_t dash = stem.find_last_not_of("0123456789abcdef");
  return path.extension() == kEntryExtension && dash != std::string::npos && stem[dash] == '-' &&
         stem.size() - dash - 1 == Digest::kHexDigits;
}

}  // namespace

std::uintmax_t cache_limit() { return std::uintmax_t{environment_number("RADDLE_CACHE_MB", kDefaultMegabytes)} << 20; }

void evict(const fs::path& folder, std::uintmax_t limit) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::vector<StoredEntry> entries;
  std::uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    std::error_code gone;  // other processes remove files too
    const fs::file_time_type last_use = file->last_write_time(gone);
    if (gone) continue;
    if (file->path().filename().native().starts_with(kTemporaryPrefix)) {
      if (last_use < long_ago) fs::remove(file->path(), gone);
    } else if (const std::uintmax_t bytes = file->file_size(gone); !gone && is_entry(file->path())) {
      entries.push_back({last_use, bytes, file->path()});
      total += bytes;
    }
  }
  std::ranges::sort(entries, {}, &StoredEntry::last_use);
  for (const StoredEntry& entry : entries) {
    if (total <= limit) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

}  // namespace raddle::detail
