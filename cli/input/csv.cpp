#include "cli/input/csv.hpp"

#include <algorithm>
#include <boost/spirit/home/x3.hpp>

namespace raddle::detail::cli {

void CsvRecord::drop_empty_tail() {
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

void CsvRecord::check_width(std::size_t columns) const {
  if (cells.size() <= columns) return;
  refuse_cell(line, cells.size(), "{} lies past the header's {} columns", quoted_text(cells.back()), columns);
}

CsvRecord CsvReader::next() {
  namespace x3 = boost::spirit::x3;
  CsvRecord record{line_, {}};
  const auto start = x3::eps[([&](auto&) { record.cells.emplace_back(); })];
  const auto keep = [&](auto& context) { record.cells.back() += x3::_attr(context); };
  const auto quote = x3::lit('"');
  const auto quoted = quote >> *((x3::char_ - quote)[keep] | (quote >> x3::char_('"')[keep])) >> quote;
  const auto cell = start >> *x3::lit(' ') >> (quoted | !quote) >> *(x3::char_ - separator_ - '\n')[keep];

  auto end = rest_.begin();
  if (!x3::parse(end, rest_.end(), (cell % separator_) >> ('\n' | x3::eoi))) {
    refuse_cell(record.line, record.cells.size(), "a quote is opened but never closed");
  }
  line_ += static_cast<std::size_t>(std::count(rest_.begin(), end, '\n'));
  rest_ = {end, rest_.end()};
  for (std::string& text : record.cells) text = trim(text);
  return record;
}

std::string column_name(std::string_view cell) {
  std::string name = lower_case(cell);
  std::ranges::replace(name, ' ', '_');
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace raddle::detail::cli
