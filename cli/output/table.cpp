#include "cli/output/table.hpp"

#include <boost/algorithm/string/erase.hpp>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// What must come before more rows, or nothing if the file is empty or missing.
std::optional<std::string> continuation(const NamedFile& file, const std::string& header) {
  std::ifstream stream(file.path, std::ios::ate);
  if (stream.tellg() <= 0) return std::nullopt;
  const bool ends_a_line = stream.seekg(-1, std::ios::end).get() == '\n';
  std::string start(2 * header.size(), '\0');  // room for quotes and a byte order mark
  stream.seekg(0).read(start.data(), std::ssize(start));
  // A zero ends the text too, so UTF-16 never matches.
  const std::string_view line = trim(std::string_view(start).substr(0, start.find_first_of("\r\n\0", 0, 3)));
  if (decoded(boost::erase_all_copy(std::string(line), "\"")) != boost::erase_all_copy(header, "\"")) {
    throw UsageError("{}: cannot append to {}: its first line is not this run's header, {}", file.name, file.path,
                     quoted_text(header));
  }
  return ends_a_line ? "" : "\n";
}

}  // namespace

Cells operator|(Cells cells, Cells more) {
  more.merge(cells);
  return more;
}

std::string csv_cell(std::string_view text) {
  const auto starts_formula = [](std::string_view start) { return start.find_first_of("=+-@") == 0; };
  std::string cell = starts_formula(trim(text)) && !to_real(trim(text)) ? "'" : "";
  // A spreadsheet that splits at semicolons or tabs would start a cell there, quoted or not.
  for (bool cell_start = false; const char& letter : text) {
    if (cell_start && starts_formula({&letter, 1})) cell += '\'';
    cell_start = std::string_view(cell_start ? ";\t\r\n \"" : ";\t\r\n").find(letter) != std::string_view::npos;
    cell += letter;
  }
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  return (std::ostringstream() << std::quoted(cell, '"', '"')).str();
}

CsvWriter::CsvWriter(const NamedFile& file, Columns columns, bool append) : columns_(std::move(columns)) {
  if (file.path.empty()) return;
  std::vector<std::string> names;
  std::ranges::transform(columns_, std::back_inserter(names), csv_cell);
  const std::string header = joined(names, ",");
  const std::optional<std::string> lead = append ? continuation(file, header) : std::nullopt;
  file_.emplace(file, append).write(lead.value_or(header + "\n"), false);
}

void CsvWriter::write(Cells cells, bool is_result) {
  if (!file_) return;
  std::vector<std::string> row;
  for (const std::string_view column : columns_) row.push_back(csv_cell(cells[column].text));
  file_->write(joined(row, ",") + "\n", is_result);
}

}  // namespace raddle::detail::cli
