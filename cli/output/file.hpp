// The files that commands write.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace raddle::detail::cli {

/// Throws UsageError, which names `flag`, if the file could not be written. It changes nothing, so a command can ask
/// about all its files before it empties the first. An empty path is no file.
void require_writable(std::string_view flag, const std::string& path);

/// Writes through at once, so that an interrupted run keeps what it measured.
class OutputFile {
 public:
  /// Throws UsageError, which names `flag`, if the file cannot be opened.
  OutputFile(std::string_view flag, std::string path, bool append = false);

  void write(std::string_view text);
  void seek(std::size_t offset);

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void check(bool done) const;

  std::string path_;
  std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace raddle::detail::cli
