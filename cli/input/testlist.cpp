#include "cli/input/testlist.hpp"

#include <bit>

#include "cli/input/csv.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::size_t kMaxColumns = 256;

/// Each column's; null if it is ignored.
using ColumnFlags = std::vector<const Flag*>;

/// The first one in the header.
char separator_of(std::string_view text) {
  const std::size_t found = text.find_first_of(",;\t\n", text.find_first_not_of(" ,;\t\n"));
  return found == std::string_view::npos || text[found] == '\n' ? ',' : text[found];
}

const Flag* flag_of_column(std::string_view cell) {
  const std::string name = column_name(without_alias("--" + lower_case(cell)));
  for (const Flag& flag : kFlags) {
    if ((flag.offered & kTestlist) != 0 && column_name(flag.name) == name) return &flag;
  }
  return nullptr;
}

ColumnFlags parse_header(const CsvRecord& header, std::vector<std::string>& ignored) {
  const auto& [line, cells] = header;
  if (cells.size() > kMaxColumns)
    refuse_cell(line, kMaxColumns + 1, "a test list may have at most {} columns", kMaxColumns);
  ColumnFlags flags{FlagName("--kernels").flag};
  if (const Flag* first = flag_of_column(cells[0]); first != nullptr && first != flags[0] && first->role != kFixed) {
    refuse_cell(line, 1, "the first column is {}, but must hold kernels", quoted_text(cells[0]));
  }
  for (const std::string& cell : std::span(cells).subspan(1)) {
    const Flag* const flag = flags.emplace_back(flag_of_column(cell));
    if (flag == nullptr) {
      ignored.push_back(quoted_text(cell));
    } else if (std::ranges::count(flags, flag) > 1) {
      refuse_cell(line, flags.size(), "a second column sets {}", flag->name);
    }
  }
  if (ignored.size() + 1 < flags.size()) return flags;
  refuse_cell(line, 2, "the header names no flag, such as m, after the column of kernels; it must be the first line");
}

/// A cell may hold a list, but a spreadsheet also writes a comma inside 4,096 and, beside semicolons, inside 0,5.
void check_commas(const Flag& flag, std::string_view cell, char separator) {
  if (cell.find_first_not_of("-0123456789,") != std::string_view::npos) return;
  const std::vector<std::string_view> items = split(cell, ',');
  if (items.size() < 2) return;
  const auto has_three_digits = [](std::string_view item) { return item.size() == 3; };
  const auto is_power_of_two = [](std::string_view item) {
    return std::has_single_bit(static_cast<u64>(to_integer(item).value_or(0)));
  };
  const bool may_be_thousands = items[0].size() <= 3 &&
                                std::ranges::all_of(std::span(items).subspan(1), has_three_digits) &&
                                (cell.find(",0") != std::string_view::npos ||
                                 (items[0].size() < 3 && !std::ranges::all_of(items, is_power_of_two)));
  const bool may_be_fraction =
      separator != ',' && items.size() == 2 && has_word("--alpha --beta --output_scale", flag.name);
  if (!may_be_thousands && !may_be_fraction) return;
  throw UsageError(
      "{} is {}, which may be one number or a list: write a number without commas, or put a space after each",
      flag.name, quoted_text(cell));
}

/// pandas writes 256.0 in a column that has an empty cell.
std::string_view without_point_zero(std::string_view cell) {
  const std::string_view whole = cell.substr(0, cell.size() - 2);
  return cell.ends_with(".0") && to_integer(whole) ? whole : cell;
}

/// The first column whose flag the message names and the row sets, else the kernel's.
std::size_t column_blamed(std::string_view message, const ColumnFlags& flags, const CsvRecord& row) {
  for (const std::string_view word : split(message, ' ')) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      if (flags[column] == nullptr || row.cells[column].empty()) continue;
      if (flags[column]->name == word.substr(0, word.find_first_of("',:="))) return column + 1;
    }
  }
  return 1;
}

}  // namespace

std::vector<std::string> read_testlist(std::string_view bytes, const Flags& given,
                                       const std::function<void(const Flags&)>& use) {
  const std::string text = decoded(bytes);
  CsvRecord header;
  ColumnFlags columns;
  std::vector<std::string> ignored;
  std::vector<CsvRecord> rows;
  const char separator = separator_of(text);
  for (CsvReader reader(text, separator); !reader.done();) {
    CsvRecord record = reader.next();
    record.drop_empty_tail();
    if (record.cells.empty() || record.cells == header.cells) continue;
    if (columns.empty()) {
      columns = parse_header(header = record, ignored);
      continue;
    }
    record.check_width(columns.size());
    if (rows.size() == kMaxTestlistRows)
      refuse_cell(record.line, 1, "a test list may have at most {} rows", rows.size());
    rows.push_back(std::move(record));
  }
  if (rows.empty()) refuse_cell(header.line + 1, 1, "a header and at least one row are needed");

  for (const CsvRecord& row : rows) {
    try {
      Flags flags = given;
      for (std::size_t column = 0; column < row.cells.size(); ++column) {
        if (columns[column] == nullptr || row.cells[column].empty()) continue;
        check_commas(*columns[column], row.cells[column], separator);
        flags.set(*columns[column], without_point_zero(row.cells[column]));
      }
      use(flags);
    } catch (const UsageError& error) {
      refuse_cell(row.line, column_blamed(error.what(), columns, row), "{}", error.what());
    }
  }
  return ignored;
}

}  // namespace raddle::detail::cli
