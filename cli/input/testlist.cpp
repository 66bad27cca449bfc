#include "cli/input/sweep.hpp"
#include "cli/input/table.hpp"

namespace raddle::detail::cli {
namespace {

std::string lacks_flag(const Header& header) {
  constexpr std::size_t kMaxColumns = 256;
  if (header.cells.size() > kMaxColumns)
    header.refuse(kMaxColumns + 1, "a test list may have at most {} columns", kMaxColumns);
  const bool has_flag = std::ranges::any_of(header.columns, [](auto& each) { return each.second > 1; });
  return has_flag ? "" : "no header names a flag, such as m, after the column of kernels";
}

/// Each column's flag; null if it is ignored.
std::vector<const Flag*> flags_of(const Header& header) {
  std::vector<const Flag*> flags(header.cells.size());
  flags[0] = FlagName("--kernels").flag;
  for (const auto& [name, column] : header.columns) {
    const Flag* const flag = std::ranges::find(kFlags, name, &Flag::name);
    if (column > 1 && flag == flags[0]) header.refuse(column, "a second column sets --kernels");
    if (column > 1) flags[column - 1] = flag;
    if (column > 1 || flag == flags[0] || flag->role == kFixed) continue;
    header.refuse(1, "the first column is {}, but must hold kernels", quoted_text(header.cells[0]));
  }
  return flags;
}

/// A cell may hold a list, but a spreadsheet also writes a comma inside 4,096 and, beside semicolons, inside 0,5.
/// pandas writes 256.0 in a column that has an empty cell.
std::string_view value_of(const Flag& flag, std::string_view cell, char separator) {
  const Words items = split(cell, ',');
  const auto has_three_digits = [](std::string_view item) { return item.size() == 3; };
  const auto is_power_of_two = [](auto item) { return std::has_single_bit(to_number<u64>(item).value_or(0)); };
  const bool may_be_thousands = items[0].size() <= 3 && std::all_of(items.begin() + 1, items.end(), has_three_digits) &&
                                (cell.find(",0") != std::string_view::npos ||
                                 (items[0].size() < 3 && !std::ranges::all_of(items, is_power_of_two)));
  const bool may_be_fraction =
      separator != ',' && items.size() == 2 && has_word("--alpha --beta --output_scale", flag.name);
  const bool is_plain = items.size() > 1 && cell.find_first_not_of("-0123456789,") == std::string_view::npos;
  refuse_if(is_plain && (may_be_thousands || may_be_fraction),
            "{} is {}, which may be one number or a list: write a number without commas, or put a space after each",
            flag.name, quoted_text(cell));
  const std::string_view whole = cell.substr(0, cell.size() - 2);
  return cell.ends_with(".0") && to_number(whole) ? whole : cell;
}

/// The first column whose flag the message names and the row sets, else the kernel's.
std::size_t column_blamed(std::string_view message, const Header& header, const CsvRecord& row) {
  for (const std::string_view word : split(message, ' ')) {
    const auto found = header.columns.find(word.substr(0, word.find_first_of("',:=")));
    if (found == header.columns.end() || found->second > row.cells.size()) continue;
    if (!row.cells[found->second - 1].empty()) return found->second;
  }
  return 1;
}

}  // namespace

std::vector<std::string> read_testlist(std::string_view bytes, const Flags& given,
                                       const std::function<void(const Flags&)>& use) {
  TableRules rules{{}, lacks_flag};
  for (const Flag& flag : kFlags) {
    for (const std::string_view name : {flag.name, flag.alias}) {
      if ((flag.offered & kTestlist) != 0 && !name.empty()) rules.names.emplace(column_name(name.substr(2)), flag.name);
    }
  }
  std::vector<CsvRecord> rows;
  const Header header = read_table(bytes, rules, [&](const Header&, const CsvRecord& row) {
    if (rows.size() == kMaxTestlistRows) row.refuse(1, "a test list may have at most {} rows", rows.size());
    rows.push_back(row);
  });
  const std::vector<const Flag*> columns = flags_of(header);
  for (const CsvRecord& row : rows) {
    try {
      Flags flags = given;
      for (auto flag = columns.begin(); const std::string& cell : row.cells) {
        if (*flag != nullptr && !cell.empty()) flags.set(**flag, value_of(**flag, cell, header.separator));
        ++flag;
      }
      use(flags);
    } catch (const UsageError& error) {
      row.refuse(column_blamed(error.what(), header, row), "{}", error.what());
    }
  }
  std::vector<std::string> ignored;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    if (columns[column] == nullptr) ignored.push_back(quoted_text(header.cells[column]));
  }
  return ignored;
}

}  // namespace raddle::detail::cli
