// The files that commands write.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::detail::cli {

struct NamedFile {
  std::string_view name;  // as "--output" or "suite"
  std::string path;       // empty for none
};

/// Throws UsageError if an output cannot be written, or if it is an input, another output or a tuning file. It changes
/// nothing, so a command asks about all its files before it writes any.
void check_outputs(const std::vector<NamedFile>& outputs, std::vector<NamedFile> inputs = {});

/// Throws UsageError if `output` is one of the `inputs`.
void refuse_to_overwrite(const NamedFile& output, const std::vector<NamedFile>& inputs);

/// Writes through at once, so that an interrupted run keeps what it measured. But a file that already holds something
/// stays as it is until there is a result to put in its place.
class OutputFile {
 public:
  /// Throws UsageError if the file cannot be opened.
  explicit OutputFile(const NamedFile& file, bool append = false);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// With `is_result`, all that was written so far replaces the old contents.
  void write(std::string_view text, bool is_result = true);
  void seek(std::size_t offset);

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void replace_old_contents();
  void check(bool done) const;

  std::string path_;
  bool held_back_;  // whether `file_` is still a temporary one
  std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace raddle::detail::cli
