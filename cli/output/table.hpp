// The CSV files that commands write.
#pragma once

#include <map>

#include "cli/output/file.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {

/// All that is known of a row, by the columns' names. Each file shows some of it.
using Cells = std::map<std::string_view, Text>;
using Columns = std::vector<std::string_view>;

/// Adds `more`, which takes the place of any cells with the same names.
Cells operator|(Cells cells, Cells more);

/// Quoted where needed. Text that a spreadsheet would run as a formula gains a leading apostrophe.
std::string csv_cell(std::string_view text);

/// Writes each row through at once.
class CsvWriter {
 public:
  /// With an empty path nothing is written. Throws UsageError if the file cannot be created, or if it is to be appended
  /// to and has other columns.
  CsvWriter(const NamedFile& file, Columns columns, bool append = false);

  /// A column without a cell is empty. `is_result` is as OutputFile's.
  void write(Cells cells, bool is_result);

 private:
  Columns columns_;
  std::optional<OutputFile> file_;
};

}  // namespace raddle::detail::cli
