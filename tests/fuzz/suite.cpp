#include "cli/input/suite.hpp"

#include "cli/input/table.hpp"
#include "cli/output/xml.hpp"
#include "cli/text/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

namespace {

void check_name(const std::string& name) {
  const std::string line = csv_cell(name) + ",end";
  std::string_view rest = line;
  std::size_t number = 1;
  const std::vector<std::string> cells = take_record(rest, ',', number).cells;
  require(cells.size() == 2 && cells[1] == "end", "a name stays one cell");
  require(cells[0].find_first_of("=@") != 0, "a name is no formula");
  Xml document;
  add(document, "p", "name: " + name);
  const std::string element = markup(document);
  const std::string text = element.substr(3, element.size() - std::string_view("<p></p>\n").size());
  require(text.find_first_of("<>\"'") == std::string::npos && printable(text) == text, "a name is no markup");
}

}  // namespace

void fuzz(std::string_view input) {
  try {
    for (const SuiteRow& row : parse_suite(input, {})) {
      require(row.workload.n > 0 && byte_count(row.workload) < 0x1p62, "sizes are in range");
      check_name(row.name);
    }
  } catch (const UsageError& error) {
    const std::string_view message = error.what();
    require(message.starts_with("line ") && message.find(", column ") != std::string_view::npos,
            "a refusal names its line and column");
  }
}
