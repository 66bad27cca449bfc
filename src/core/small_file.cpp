#include "src/core/small_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "raddle/error.hpp"

namespace raddle::detail {
namespace {

namespace fs = std::filesystem;

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

[[noreturn]] void refuse_file(std::string_view action, const std::string& path, std::string_view reason) {
  throw Error(Error::Kind::invalid_argument, fmt::format("cannot {} {}: {}", action, path, reason));
}

std::string last_error() { return std::generic_category().message(errno); }

void check_length(std::string_view action, const std::string& path, const std::string& text) {
  if (text.size() > kMaxFileBytes) refuse_file(action, path, fmt::format("the limit is {} MB", kMaxFileBytes >> 20));
}

/// Where writing to `path` would put a file: at the end of its links, even if nothing is there yet.
std::string resolved(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && fs::is_symlink(place, error); ++links) {
    place = place.parent_path() / fs::read_symlink(place, error);
  }
  place = fs::weakly_canonical(place, error);
  return error ? path : place.string();
}

void replace(const std::string& path, const std::string& text, const struct stat* old) {
  const std::string temporary = fmt::format("{}.{}.tmp", path, getpid());
  unlink(temporary.c_str());
  const File file(std::fopen(temporary.c_str(), "wxe"));
  if (!file) refuse_file("write", path, last_error());
  if (old != nullptr) fchmod(fileno(file.get()), old->st_mode & ALLPERMS);
  if (std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string reason = last_error();
    unlink(temporary.c_str());
    refuse_file("write", path, reason);
  }
}

}  // namespace

std::string read_small_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "re"));
  if (!file) refuse_file("read", path, last_error());
  std::string text;
  std::array<char, 16384> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), count);
    check_length("read", path, text);
  }
  if (std::ferror(file.get()) != 0) refuse_file("read", path, last_error());
  return text;
}

void edit_small_file(const std::string& path, const std::function<std::string(const std::string&)>& edit) {
  const std::string target = resolved(path);  // renaming over a link would replace the link
  // The lock is on the folder, since a rename would take the file's own away. Some file systems have no locks.
  const std::size_t slash = target.rfind('/');
  const File folder(std::fopen(slash == std::string::npos ? "." : target.substr(0, slash + 1).c_str(), "re"));
  if (folder) flock(fileno(folder.get()), LOCK_EX);

  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) refuse_file("write", path, last_error());
  if (exists && !S_ISREG(old.st_mode)) refuse_file("write", path, "it is not a regular file");
  if (exists && access(target.c_str(), W_OK) != 0) refuse_file("write", path, last_error());
  const std::string text = edit(exists ? read_small_file(target) : "");
  check_length("write", path, text);
  replace(target, text, exists ? &old : nullptr);
}

bool same_file(const std::string& first, const std::string& second) {
  if (first.empty() || second.empty()) return false;
  std::error_code error;
  if (!fs::exists(first, error)) return resolved(first) == resolved(second);
  return fs::is_regular_file(first, error) && fs::equivalent(first, second, error);
}

}  // namespace raddle::detail
