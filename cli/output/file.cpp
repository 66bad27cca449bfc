#include "cli/output/file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "cli/output/terminal.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

[[noreturn]] void refuse(std::string_view flag, const std::string& path, int error) {
  throw UsageError("{}: cannot write {}: {}", flag, path, std::generic_category().message(error));
}

void require_writable(std::string_view flag, const std::string& path) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) refuse(flag, path, errno);
  if (exists && S_ISDIR(status.st_mode)) refuse(flag, path, EISDIR);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (access((exists ? path : folder).c_str(), W_OK) != 0) refuse(flag, path, errno);
}

bool has_contents(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

}  // namespace

void refuse_to_overwrite(const NamedFile& output, const std::vector<NamedFile>& inputs) {
  for (const NamedFile& input : inputs) {
    if (!same_file(output.path, input.path)) continue;
    throw UsageError("{} leads to {}, which is the {} itself", output.name, output.path, input.name);
  }
}

void check_outputs(const std::vector<NamedFile>& outputs, std::vector<NamedFile> inputs) {
  inputs.push_back({"tuning file", environment(kTuningFileVariable)});
  inputs.push_back({"tuning file", kDefaultTuningFile});
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const auto& [flag, path] = *output;
    if (path.empty()) continue;
    refuse_to_overwrite(*output, inputs);
    for (auto earlier = outputs.begin(); earlier != output; ++earlier) {
      if (!same_file(path, earlier->path)) continue;
      throw UsageError("{} leads to {}, which is the {} too", flag, path, earlier->name);
    }
    if (has_contents(path) && is_tuning_file(path))
      throw UsageError("{} leads to {}, which is a tuning file", flag, path);
    require_writable(flag, path);
  }
}

OutputFile::OutputFile(const NamedFile& file, bool append)
    : path_(file.path),
      held_back_(!append && has_contents(path_)),
      file_(held_back_ ? std::tmpfile() : std::fopen(path_.c_str(), append ? "ae" : "we")) {
  if (!file_) refuse(file.name, path_, errno);
}

OutputFile::~OutputFile() {
  if (held_back_) complain("there is no result, so " + path_ + " is left as it was");
}

void OutputFile::write(std::string_view text, bool is_result) {
  if (held_back_ && is_result) replace_old_contents();
  check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size() && std::fflush(file_.get()) == 0);
}

void OutputFile::replace_old_contents() {
  const auto held = std::move(file_);
  const off_t position = ftello(held.get());
  check(fseeko(held.get(), 0, SEEK_SET) == 0);
  file_.reset(std::fopen(path_.c_str(), "we"));
  check(file_ != nullptr);
  held_back_ = false;
  std::array<char, 16384> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), held.get())) {
    check(std::fwrite(block.data(), 1, count, file_.get()) == count);
  }
  seek(static_cast<std::size_t>(position));
}

void OutputFile::seek(std::size_t offset) { check(fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) == 0); }

void OutputFile::check(bool done) const {
  if (!done) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

}  // namespace raddle::detail::cli
