// The files that commands write.
#pragma once

#include <fstream>
#include <map>
#include <sstream>

#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

struct NamedFile {
  std::string_view name;  // as "--output" or "suite"
  std::string path;       // empty for none
};

/// Throws UsageError if an output cannot be written, or if it is an input, another output or a tuning file. It changes
/// nothing, so a command asks about all its files before it writes any.
void check_outputs(const std::vector<NamedFile>& outputs, std::vector<NamedFile> inputs = {});

/// Writes through at once, so that an interrupted run keeps what it measured. But a file that already holds something
/// stays as it is until there is a result to put in its place.
class OutputFile {
 public:
  explicit OutputFile(std::string path, bool append = false);
  ~OutputFile();

  std::ostream& stream() { return file_.is_open() ? static_cast<std::ostream&>(file_) : held_back_; }
  /// With `is_result`, all that was written so far replaces the old contents.
  void write(std::string_view text, bool is_result = true);

 private:
  std::string path_;
  bool is_stdout_;
  std::ofstream file_;
  std::ostringstream held_back_;
};

/// All that is known of a row, by the columns' names. Each file shows some of it.
using Cells = std::map<std::string_view, Text>;

/// Adds `more`, which takes the place of any cells with the same names.
inline Cells operator|(Cells cells, Cells more) {
  more.merge(cells);
  return more;
}

/// Quoted where needed. Text that a spreadsheet would run as a formula gains a leading apostrophe.
std::string csv_cell(std::string_view text);

class CsvWriter {
 public:
  /// With an empty path nothing is written. Throws UsageError if a file that is to be appended to has other columns.
  CsvWriter(const std::string& path, Words columns, bool append = false);

  /// A column without a cell is empty. `is_result` is as OutputFile's.
  void write(Cells cells, bool is_result);

 private:
  Words columns_;
  std::optional<OutputFile> file_;
};

}  // namespace raddle::detail::cli
