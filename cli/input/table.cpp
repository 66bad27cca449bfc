#include "cli/input/table.hpp"

#include <boost/spirit/home/x3.hpp>

namespace raddle::detail::cli {
namespace {

CsvRecord without_empty_tail(CsvRecord record) {
  while (!record.cells.empty() && record.cells.back().empty()) record.cells.pop_back();
  return record;
}

Header as_header(std::string_view text, std::size_t line, char separator, const TableRules& rules) {
  try {
    std::string_view rest = text;
    Header header{without_empty_tail(take_record(rest, separator, line)), separator};
    // A title's stray quote pairs with the first one of the header below it, which leaves one over.
    const std::string_view taken = trim(text.substr(0, text.size() - rest.size()));
    if (taken.find('\n') != std::string_view::npos && std::ranges::count(taken, '"') % 2 == 1) return {};
    for (std::size_t column = 1; const std::string& cell : header.cells) {
      const auto known = rules.names.find(column_name(cell));
      if (known != rules.names.end()) header.columns.emplace(known->second, column);
      ++column;
    }
    return header;
  } catch (const UsageError&) {
    return {};  // a title may hold a stray quote
  }
}

/// Consumes the lines of `text` above the header. Each is split at whichever separator gives it most known columns.
Header find_header(std::string_view& text, const TableRules& rules) {
  constexpr int kMaxTitleLines = 20;
  constexpr std::size_t kMaxOverhang = 4096;  // of a header whose cells hold line ends
  const char* const hint = text.find('\0') == text.npos ? "" : ", since the file is no plain text: save it as CSV";
  Header nearest{{1, {}}};
  for (std::size_t line = 1, titles = 0; !text.empty() && titles <= kMaxTitleLines; ++line) {
    const std::string_view first = text.substr(0, text.find('\n'));
    const std::string_view rest = std::exchange(text, text.substr(std::min(first.size() + 1, text.size())));
    if (first.find_first_not_of(" \t,;") == std::string_view::npos) continue;
    ++titles;
    Header best;
    for (const char separator : {',', ';', '\t', '|'}) {
      Header header = as_header(rest.substr(0, first.size() + kMaxOverhang), line, separator, rules);
      if (header.columns.size() > best.columns.size()) best = std::move(header);
    }
    if (rules.lacks(best).empty()) {
      text = rest;
      return best;
    }
    if (best.columns.size() > nearest.columns.size()) nearest = std::move(best);
  }
  nearest.refuse(nearest.cells.size() + 1, "{}{}", rules.lacks(nearest), hint);
}

}  // namespace

CsvRecord take_record(std::string_view& text, char separator, std::size_t& line) {
  namespace x3 = boost::spirit::x3;
  CsvRecord record{line, {}};
  const auto start = x3::eps[([&](auto&) { record.cells.emplace_back(); })];
  const auto keep = [&](auto& context) { record.cells.back() += x3::_attr(context); };
  const auto quote = x3::lit('"');
  const auto quoted = quote >> *((x3::char_ - quote)[keep] | (quote >> x3::char_('"')[keep])) >> quote;
  const auto cell = start >> *x3::lit(' ') >> (quoted | !quote) >> *(x3::char_ - separator - '\n')[keep];

  auto end = text.begin();
  if (!x3::parse(end, text.end(), (cell % separator) >> ('\n' | x3::eoi))) {
    record.refuse(record.cells.size(), "a quote is opened but never closed");
  }
  line += static_cast<std::size_t>(std::count(text.begin(), end, '\n'));
  text = {end, text.end()};
  for (std::string& each : record.cells) each = trim(each);
  return record;
}

std::string column_name(std::string_view cell) {
  std::string name = lower_case(cell);
  std::ranges::replace(name, ' ', '_');
  std::ranges::replace(name, '-', '_');
  return name;
}

Header read_table(std::string_view bytes, const TableRules& rules,
                  const std::function<void(const Header&, const CsvRecord&)>& use) {
  const std::string whole = decoded(bytes);
  std::string_view text = whole;
  Header header = find_header(text, rules);
  std::size_t line = header.line;
  take_record(text, header.separator, line);
  for (std::size_t column = 1; column <= header.cells.size(); ++column) {
    const auto known = rules.names.find(column_name(header.cells[column - 1]));
    if (known == rules.names.end() || header.columns.at(known->second) == column) continue;
    header.refuse(column, "a second column is named '{}'", known->second);
  }
  bool has_rows = false;
  while (!text.empty()) {
    const CsvRecord row = without_empty_tail(take_record(text, header.separator, line));
    if (row.cells.empty() || std::ranges::equal(row.cells, header.cells, {}, column_name, column_name)) continue;
    // An unquoted separator, as in 4,096, shifts every later cell.
    if (const std::size_t width = header.cells.size(); row.cells.size() > width) {
      row.refuse(row.cells.size(), "{} lies past the header's {} columns", quoted_text(row.cells.back()), width);
    }
    use(header, row);
    has_rows = true;
  }
  if (!has_rows) CsvRecord{header.line + 1, {}}.refuse(1, "no rows follow the header");
  return header;
}

}  // namespace raddle::detail::cli
