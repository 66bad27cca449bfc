#include "cli/output/file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "cli/input/text.hpp"

namespace raddle::detail::cli {
namespace {

[[noreturn]] void refuse(std::string_view flag, const std::string& path, int error) {
  throw UsageError("{}: cannot write {}: {}", flag, path, std::generic_category().message(error));
}

}  // namespace

void require_writable(std::string_view flag, const std::string& path) {
  if (path.empty()) return;
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) refuse(flag, path, errno);
  if (exists && S_ISDIR(status.st_mode)) refuse(flag, path, EISDIR);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (access((exists ? path : folder).c_str(), W_OK) != 0) refuse(flag, path, errno);
}

OutputFile::OutputFile(std::string_view flag, std::string path, bool append)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), append ? "ae" : "we")) {
  if (!file_) refuse(flag, path_, errno);
}

void OutputFile::write(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size() && std::fflush(file_.get()) == 0);
}

void OutputFile::seek(std::size_t offset) { check(fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) == 0); }

void OutputFile::check(bool done) const {
  if (!done) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

}  // namespace raddle::detail::cli
