// CSV as spreadsheets save it.
#pragma once

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

/// Lines and columns count from 1.
template <class... Values>
[[noreturn]] void refuse_cell(std::size_t line, std::size_t column, fmt::format_string<Values...> format,
                              Values&&... values) {
  throw UsageError("line {}, column {}: {}", line, column, fmt::format(format, std::forward<Values>(values)...));
}

struct CsvRecord {
  std::size_t line = 0;            // on which it starts
  std::vector<std::string> cells;  // without their quotes and the spaces around them

  void drop_empty_tail();
  /// Refuses cells past the header: an unquoted separator, as in 4,096, shifts every later one.
  void check_width(std::size_t columns) const;
};

/// Reads decoded text, a record at a time.
class CsvReader {
 public:
  CsvReader(std::string_view text, char separator, std::size_t first_line = 1)
      : rest_(text), separator_(separator), line_(first_line) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  /// Throws UsageError for a quote that is never closed.
  CsvRecord next();

 private:
  std::string_view rest_;
  char separator_;
  std::size_t line_;
};

/// "Group Sizes" is group_sizes.
std::string column_name(std::string_view cell);

}  // namespace raddle::detail::cli
