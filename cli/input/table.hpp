// CSV files as spreadsheets save them: suites and test lists.
#pragma once

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

struct CsvRecord {
  std::size_t line = 0;            // on which it starts
  std::vector<std::string> cells;  // without their quotes and the spaces around them

  /// Lines and columns count from 1.
  template <class... Values>
  [[noreturn]] void refuse(std::size_t column, fmt::format_string<Values...> format, Values&&... values) const {
    throw UsageError("line {}, column {}: {}", line, column, fmt::format(format, std::forward<Values>(values)...));
  }
};

/// Consumes a record of decoded text, and adds its lines to `line`. Throws UsageError for a quote that is never closed.
CsvRecord take_record(std::string_view& text, char separator, std::size_t& line);

/// "Group Sizes" is group_sizes.
std::string column_name(std::string_view cell);

struct Header : CsvRecord {
  char separator = ',';
  std::map<std::string_view, std::size_t> columns{};  // of the names that are known

  [[nodiscard]] bool has(std::string_view name) const { return columns.contains(name); }
};

struct TableRules {
  std::map<std::string, std::string_view> names;    // from a column_name() to the name that it is known by
  std::function<std::string(const Header&)> lacks;  // why a line is no header; empty if it is one
};

/// Finds the header below any title, and its separator. Calls `use` with each row that is neither empty nor the header
/// again. Every UsageError starts with a line and a column.
Header read_table(std::string_view bytes, const TableRules& rules,
                  const std::function<void(const Header&, const CsvRecord&)>& use);

/// Hands the file's bytes to `parse`, and puts its path before any UsageError.
auto parse_file(const std::string& path, const auto& parse) {
  try {
    return parse(read_small_file(path));
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path, error.what());
  }
}

}  // namespace raddle::detail::cli
