// An entry appears by rename, so readers take no lock. Its time of modification is that of its last use.
#include "src/jit/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "src/jit/entry.hpp"
#include "src/jit/eviction.hpp"
#include "src/jit/per_process.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail {
namespace {

namespace fs = std::filesystem;

/// Entries are code that this process will run, so only this user or root may have been able to write them.
bool is_trusted(const File& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// The place of one kernel in the cache.
class CachedEntry {
 public:
  CachedEntry(const KernelSource& source, std::string_view compiler)
      : key_(entry_key(source, compiler)),
        path_(cache_directory() / fmt::format("{:.160}-{}{}", source.name, key_, kEntryExtension)) {}

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path lock_path() const { return temporary(key_ + ".lock"); }

  [[nodiscard]] std::optional<std::string> read() const {
    const File file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // a pipe in its place must not block
    if (!is_trusted(file)) return std::nullopt;
    futimens(file.get(), nullptr);
    return read_entry(file, key_);
  }

  /// There is no fsync: what a power cut leaves fails its checksum.
  void write(const std::string& payload) const {
    std::string partial = temporary("XXXXXX");
    const File file(mkostemp(partial.data(), O_CLOEXEC));  // with mode 0600
    if (!file.is_open()) return;
    if (!write_entry(file, key_, payload) || rename(partial.c_str(), path_.c_str()) != 0) unlink(partial.c_str());
  }

 private:
  [[nodiscard]] fs::path temporary(const std::string& name) const {
    return path_.parent_path() / (std::string(kTemporaryPrefix) + name);
  }

  std::string key_;
  fs::path path_;
};

/// Keeps other processes from compiling the same entry. It is a POSIX record lock, which ends with its process and
/// which no forked child inherits. Without the lock, as on a file system that has none, work is only repeated.
class EntryLock {
 public:
  explicit EntryLock(fs::path path)
      : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)) {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 1min;  // the holder may have been stopped
    const auto is_taken = [&] { return lockf(file_.get(), F_TLOCK, 0) != 0 && (errno == EAGAIN || errno == EACCES); };
    while (is_taken() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(10ms);
  }
  EntryLock(const EntryLock&) = delete;
  EntryLock& operator=(const EntryLock&) = delete;
  ~EntryLock() {
    if (file_.is_open()) unlink(path_.c_str());
  }

 private:
  fs::path path_;
  File file_;
};

/// Lets the threads that want one entry at the same time share one attempt at it.
class Attempts {
 public:
  std::string share(const std::string& name, std::function<std::string()> work) {
    std::packaged_task<std::string()> task(std::move(work));
    std::unique_lock lock(mutex_);
    const auto [attempt, first] = running_.try_emplace(name, task.get_future());
    const std::shared_future<std::string> result = attempt->second;
    lock.unlock();
    if (first) {
      task();
      const std::lock_guard relock(mutex_);
      running_.erase(attempt);
    }
    return result.get();
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_future<std::string>> running_;
};

}  // namespace

fs::path cache_directory() {
  if (fs::path chosen = environment("RADDLE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = environment("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "raddle";
  if (const fs::path home = environment("HOME"); home.is_absolute()) return home / ".cache" / "raddle";
  const fs::path temporary = environment("TMPDIR");
  return (temporary.is_absolute() ? temporary : "/tmp") / fmt::format("raddle-{}", geteuid());
}

bool can_write_cache() {
  const fs::path folder = cache_directory();
  fs::path partial;
  for (const fs::path& part : folder) mkdir((partial /= part).c_str(), S_IRWXU);
  return access((folder / ".").c_str(), W_OK) == 0;
}

std::optional<std::string> find_cached(const KernelSource& source, std::string_view compiler) {
  return CachedEntry(source, compiler).read();
}

std::string cached_compile(const KernelSource& source, std::string_view compiler,
                           const std::function<std::string()>& compile) {
  const CachedEntry entry(source, compiler);
  return of_this_process<Attempts>().share(entry.path(), [&] {
    if (std::optional<std::string> found = entry.read()) return *std::move(found);
    const std::uintmax_t limit = cache_limit();
    if (!can_write_cache()) return compile();
    const EntryLock lock(entry.lock_path());
    if (std::optional<std::string> found = entry.read()) return *std::move(found);
    std::string compiled = compile();
    entry.write(compiled);
    evict(entry.path().parent_path(), limit);
    return compiled;
  });
}

}  // namespace raddle::detail
