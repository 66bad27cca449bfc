#include "cli/input/suite.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "cli/input/text.hpp"
#include "src/plan/small_file.hpp"
#include "src/plan/validate.hpp"

namespace raddle::detail::cli {
namespace {

enum Column : std::size_t { kClass, kName, kM, kN, kK, kA, kB, kColumnCount };
constexpr std::array<std::string_view, kColumnCount> kColumnNames{"class", "name", "m", "n", "k", "a", "b"};
constexpr std::size_t kMaxTitleLines = 20;

struct Header {
  char separator = ',';
  std::size_t line = 1;
  std::vector<std::string> names;  // in lower case, without empty ones at the end

  [[nodiscard]] std::optional<std::size_t> place_of(Column column) const {
    const auto found = std::find(names.begin(), names.end(), kColumnNames[column]);
    if (found == names.end()) return std::nullopt;
    return static_cast<std::size_t>(found - names.begin());
  }

  [[nodiscard]] int known_columns() const {
    return static_cast<int>(std::count_if(kColumnNames.begin(), kColumnNames.end(), [this](std::string_view name) {
      return std::find(names.begin(), names.end(), name) != names.end();
    }));
  }

  [[nodiscard]] std::optional<Column> missing_size() const {
    for (const Column column : {kM, kN, kK}) {
      if (!place_of(column)) return column;
    }
    return std::nullopt;
  }
};

void drop_empty_tail(std::vector<std::string>& cells) {
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

/// `text`, one line, split at whichever separator makes it look most like a header.
Header as_header(std::string_view text, std::size_t line) {
  Header best;
  for (const char separator : {',', ';', '\t', '|'}) {
    Header header{separator, line, {}};
    try {
      header.names = CsvReader(lower_case(text), separator, line).next();
    } catch (const UsageError&) {
      continue;  // a title may hold a stray quote
    }
    drop_empty_tail(header.names);
    if (header.known_columns() > best.known_columns()) best = std::move(header);
  }
  return best;
}

void refuse_repeats(const Header& header) {
  for (const std::string_view name : kColumnNames) {
    const auto end = header.names.end();
    const auto first = std::find(header.names.begin(), end, name);
    const auto second = first == end ? end : std::find(first + 1, end, name);
    if (second != end) {
      throw UsageError("line {}, column {}: a second column is named '{}'", header.line,
                       second - header.names.begin() + 1, name);
    }
  }
}

/// Consumes `text` up to the end of the header.
Header find_header(std::string_view& text) {
  Header nearest;
  for (std::size_t line = 1, titles = 0; !text.empty() && titles <= kMaxTitleLines; ++line) {
    const std::string_view first = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    if (first.find_first_not_of(" \t,;") == std::string_view::npos) continue;
    ++titles;
    Header header = as_header(first, line);
    if (!header.missing_size()) {
      refuse_repeats(header);
      return header;
    }
    if (header.known_columns() > nearest.known_columns()) nearest = std::move(header);
  }
  if (nearest.known_columns() < 2) throw UsageError("line 1, column 1: no header names the columns m, n and k");
  throw UsageError("line {}, column {}: the header has no column '{}', but m, n and k are needed", nearest.line,
                   nearest.names.size() + 1, kColumnNames[nearest.missing_size().value_or(kM)]);
}

/// "4096.0" and "4096,00" are 4096. Three digits after the mark could be thousands, so they are left to be refused.
std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t mark = text.find_first_of(".,");
  if (mark == std::string_view::npos || text.size() - mark == 4) return text;
  return text.find_first_not_of('0', mark + 1) == std::string_view::npos ? text.substr(0, mark) : text;
}

class RowParser {
 public:
  RowParser(const Header& header, const std::vector<std::string>& cells, std::size_t line)
      : header_(header), cells_(cells), line_(line) {}

  [[nodiscard]] SuiteRow parse(const Workload& types) const {
    // An unquoted separator, as in 4,096, shifts every later cell.
    if (cells_.size() > header_.names.size()) {
      throw UsageError("line {}, column {}: {} lies past the header's {} columns", line_, cells_.size(),
                       quoted_text(cells_.back()), header_.names.size());
    }
    SuiteRow row{std::string(cell(kClass)), std::string(cell(kName)), types};
    row.workload.m = extent(kM);
    row.workload.n = extent(kN);
    row.workload.k = extent(kK);
    row.workload.a.order = order(kA, Order::row);
    row.workload.b.order = order(kB, Order::column);
    check_size(row.workload);
    if (row.group.empty()) row.group = "all";
    if (row.name.empty()) row.name = shape_text(row.workload);
    return row;
  }

 private:
  [[nodiscard]] std::string_view cell(Column column) const {
    const auto place = header_.place_of(column);
    return place && *place < cells_.size() ? std::string_view(cells_[*place]) : std::string_view();
  }

  [[noreturn]] void refuse(Column column, std::string_view rule) const {
    throw UsageError("line {}, column {}: {} is {}, but must be {}", line_, header_.place_of(column).value_or(0) + 1,
                     kColumnNames[column], cell(column).empty() ? "empty" : quoted_text(cell(column)), rule);
  }

  [[nodiscard]] std::int64_t extent(Column column) const {
    const auto value = to_integer(without_zero_fraction(cell(column)));
    if (value && *value >= 1 && *value <= kMaxExtent) return *value;
    refuse(column, fmt::format("a whole number from 1 to {}, in plain digits", kMaxExtent));
  }

  [[nodiscard]] Order order(Column column, Order fallback) const {
    if (!header_.place_of(column)) return fallback;
    if (const auto value = to_order(cell(column))) return *value;
    refuse(column, "row or column");
  }

  const Header& header_;
  const std::vector<std::string>& cells_;
  std::size_t line_;
};

bool repeats_header(const Header& header, const std::vector<std::string>& cells) {
  return std::equal(cells.begin(), cells.end(), header.names.begin(), header.names.end(),
                    [](const std::string& cell, const std::string& name) { return lower_case(cell) == name; });
}

std::vector<SuiteRow> parse_file(const std::string& path, const Workload& types) {
  try {
    return parse_suite(read_small_file(path), types);
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path, error.what());
  }
}

}  // namespace

std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types) {
  const std::string normalised = normalise_text(bytes);
  std::string_view text = normalised;
  const Header header = find_header(text);
  std::vector<SuiteRow> rows;
  for (CsvReader reader(text, header.separator, header.line + 1); !reader.done();) {
    std::vector<std::string> cells = reader.next();
    drop_empty_tail(cells);
    if (cells.empty() || repeats_header(header, cells)) continue;
    if (rows.size() == kMaxProblems) {
      throw UsageError("line {}, column 1: a suite may have at most {} rows", reader.line(), kMaxProblems);
    }
    rows.push_back(RowParser(header, cells, reader.line()).parse(types));
  }
  if (rows.empty()) throw UsageError("line {}, column 1: no rows follow the header", header.line + 1);
  return rows;
}

std::vector<SuiteRow> read_suite(const SuiteFlags& flags) {
  const std::vector<std::string> classes = parse_patterns("--class", lower_case(flags.classes));
  const std::vector<std::string> names = parse_patterns("--name", lower_case(flags.names));
  std::vector<SuiteRow> rows = parse_file(flags.path, parse_dtype(flags.dtype));
  std::erase_if(rows, [&](const SuiteRow& row) {
    return !matches_any(classes, lower_case(row.group)) || !matches_any(names, lower_case(row.name));
  });
  if (rows.empty()) {
    throw UsageError("no row of {} matches --class={} and --name={}", flags.path,
                     quoted_text(classes.empty() ? "*" : flags.classes),
                     quoted_text(names.empty() ? "*" : flags.names));
  }
  return rows;
}

Record suite_columns(const SuiteRow& row) {
  const Workload& workload = row.workload;
  return {{kColumnNames[kClass], row.group},
          {kColumnNames[kName], row.name},
          {kColumnNames[kM], std::to_string(workload.m)},
          {kColumnNames[kN], std::to_string(workload.n)},
          {kColumnNames[kK], std::to_string(workload.k)},
          {kColumnNames[kA], order_name(workload.a.order)},
          {kColumnNames[kB], order_name(workload.b.order)}};
}

void refuse_to_overwrite(const SuiteFlags& suite, std::string_view flag, const std::string& output) {
  if (same_file(suite.path, output)) throw UsageError("{} is {}, which is the suite itself", flag, output);
}

}  // namespace raddle::detail::cli
