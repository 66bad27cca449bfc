// CSV as spreadsheets save it and read it.
#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace raddle::detail::cli {

/// UTF-8 with \n line ends, from UTF-8 or UTF-16 with any line ends. Bytes of other encodings pass through.
std::string normalise_text(std::string_view bytes);

/// Reads normalised text, a record at a time.
class CsvReader {
 public:
  CsvReader(std::string_view text, char separator, std::size_t first_line)
      : rest_(text), separator_(separator), next_line_(first_line) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  /// The line on which the latest record started.
  [[nodiscard]] std::size_t line() const { return line_; }

  /// Cells without their quotes and the spaces around them. Throws UsageError for a quote that is never closed.
  std::vector<std::string> next();

 private:
  std::string next_cell(std::size_t column);

  std::string_view rest_;
  char separator_;
  std::size_t next_line_;
  std::size_t line_ = 0;
};

/// Quoted where needed. Text that a spreadsheet would run as a formula gains a leading apostrophe.
std::string csv_cell(std::string_view text);

/// Each column's name and value.
using Record = std::vector<std::pair<std::string_view, std::string>>;

/// Writes each row through at once, so that an interrupted run keeps what it measured.
class CsvWriter {
 public:
  /// Takes the column names from `header`. With an empty path nothing is written. Throws UsageError, which names
  /// `flag`, if the file cannot be created.
  CsvWriter(std::string_view flag, std::string path, const Record& header);

  void write(const Record& record);

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void write_line(const std::vector<std::string>& cells);

  std::string path_;
  std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace raddle::detail::cli
