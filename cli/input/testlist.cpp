#include "cli/input/testlist.hpp"

#include <algorithm>
#include <utility>

#include "cli/input/csv.hpp"
#include "cli/input/cutlass_flags.hpp"
#include "cli/input/named_flags.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::size_t kMaxColumns = 256;

/// The first one in the header.
char separator_of(std::string_view text) {
  const std::size_t found = text.find_first_of(",;\t\n", text.find_first_not_of(" ,;\t\n"));
  return found == std::string_view::npos || text[found] == '\n' ? ',' : text[found];
}

}  // namespace

Testlist::Testlist(std::string path, std::string_view bytes) : path_(std::move(path)) {
  try {
    read(normalise_text(bytes));
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path_, error.what());
  }
}

void Testlist::read(std::string_view text) {
  Line header;
  for (CsvReader reader(text, separator_of(text), 1); !reader.done();) {
    std::vector<std::string> cells = reader.next();
    drop_empty_tail(cells);
    if (cells.empty() || cells == header.cells) continue;
    if (header.cells.empty()) {
      header = {reader.line(), std::move(cells)};
      name_columns(header);
      continue;
    }
    check_row_width(cells, flags_.size(), reader.line());
    if (rows_.size() == kMaxTestlistRows) {
      throw UsageError("line {}, column 1: a test list may have at most {} rows", reader.line(), kMaxTestlistRows);
    }
    rows_.push_back({reader.line(), std::move(cells)});
  }
  if (rows_.empty()) throw UsageError("line {}, column 1: a header and at least one row are needed", header.number + 1);
}

void Testlist::name_columns(const Line& header) {
  if (header.cells.size() > kMaxColumns) {
    throw UsageError("line {}, column {}: a test list may have at most {} columns", header.number, kMaxColumns + 1,
                     kMaxColumns);
  }
  ProblemFlags problem;
  ChoiceFlags choice;
  for (const std::string& cell : header.cells) {
    const std::string name = our_name(lower_case(cell));
    const bool known = flag_named(name, problem, choice) != nullptr;
    if (flags_.empty()) {
      if (known && name != "kernels") {
        throw UsageError("line {}, column 1: the first column is {}, but must hold kernels", header.number,
                         quoted_text(cell));
      }
      flags_.emplace_back("kernels");
    } else if (known || is_fixed(name)) {
      const std::string flag = known ? column_name(name) : name;
      if (std::find(flags_.begin(), flags_.end(), flag) != flags_.end()) {
        throw UsageError("line {}, column {}: a second column sets --{}", header.number, flags_.size() + 1, flag);
      }
      flags_.push_back(flag);
    } else {
      flags_.emplace_back();
      ignored_.push_back(quoted_text(cell));
    }
  }
  if (ignored_.size() + 1 == flags_.size()) {
    throw UsageError("line {}, column 2: the header names no flag, such as m, after the column of kernels",
                     header.number);
  }
}

void Testlist::for_each(const ProblemFlags& problem, const ChoiceFlags& choice, const Use& use) const {
  for (const Line& row : rows_) apply(row, problem, choice, use);
}

void Testlist::apply(const Line& row, ProblemFlags problem, ChoiceFlags choice, const Use& use) const {
  try {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      const std::string& flag = flags_[column];
      const std::string& cell = row.cells[column];
      if (flag.empty() || cell.empty()) continue;
      if (translated_word(fmt::format("--{}={}", flag, cell))) *flag_named(flag, problem, choice) = cell;
    }
    use(problem, choice);
  } catch (const UsageError& error) {
    throw UsageError("{}: line {}, column {}: {}", path_, row.number, column_blamed(error.what(), row) + 1,
                     error.what());
  }
}

std::size_t Testlist::column_blamed(std::string_view message, const Line& row) const {
  for (const std::string_view word : split(message, ' ')) {
    if (!word.starts_with("--")) continue;
    const std::string name = column_name(word.substr(2, word.find_first_of("',:=") - 2));
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      if (column_name(flags_[column]) == name && !row.cells[column].empty()) return column;
    }
  }
  return 0;
}

}  // namespace raddle::detail::cli
