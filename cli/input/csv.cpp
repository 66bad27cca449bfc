#include "cli/input/csv.hpp"

#include <algorithm>
#include <fstream>

#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

void append_utf8(std::string& text, unsigned code) {
  constexpr unsigned kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int trailing = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(kLeads[trailing] | code >> (6 * trailing));
  for (int index = trailing - 1; index >= 0; --index) text += static_cast<char>(0x80 | (code >> (6 * index) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    const unsigned first = static_cast<unsigned char>(bytes[at]);
    const unsigned second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    unsigned code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 3 < bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

/// Bytes that are not UTF-8 are read as Windows-1252, in which spreadsheets save plain CSV.
std::string as_utf8(std::string_view bytes) {
  constexpr std::u16string_view kFrom128 = u"€\ufffd‚ƒ„…†‡ˆ‰Š‹Œ\ufffdŽ\ufffd\ufffd‘’“”•–—˜™š›œ\ufffdžŸ";
  static_assert(kFrom128.size() == 32);
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = character_length(bytes);
    const unsigned byte = static_cast<unsigned char>(bytes.front());
    if (length == 0) append_utf8(text, byte < 160 ? kFrom128[byte - 128] : byte);
    text += bytes.substr(0, length);
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

/// What must come before more rows, or nothing if the file is empty or missing.
std::optional<std::string> continuation(std::string_view flag, const std::string& path, const std::string& header) {
  std::ifstream file(path, std::ios::ate);
  if (file.tellg() <= 0) return std::nullopt;
  const bool ends_a_line = file.seekg(-1, std::ios::end).get() == '\n';
  std::string start(2 * header.size(), '\0');  // room for quotes and a byte order mark
  start.resize(static_cast<std::size_t>(file.seekg(0).read(start.data(), std::ssize(start)).gcount()));
  const bool utf16 = start.find('\0') != std::string::npos;
  start = normalise_text(start);
  std::erase(start, '"');
  std::string plain = header;
  std::erase(plain, '"');
  if (utf16 || start.substr(0, start.find('\n')) != plain) {
    throw UsageError("{}: cannot append to {}: its first line is not this run's header, {}", flag, path,
                     quoted_text(header));
  }
  return ends_a_line ? "" : "\n";
}

}  // namespace

std::string normalise_text(std::string_view bytes) {
  std::string converted;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    converted = from_utf16(bytes, bytes.front() == '\xfe');
    bytes = converted;
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (bytes.ends_with('\x1a')) bytes.remove_suffix(1);  // DOS's end of file
  std::string text;
  text.reserve(bytes.size());
  char previous = 0;
  for (const char letter : bytes) {
    if (letter != '\n' || previous != '\r') text += letter == '\r' ? '\n' : letter;
    previous = letter;
  }
  return as_utf8(text);
}

std::string CsvReader::next_cell(std::size_t column) {
  std::string cell;
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  // A doubled quote closes one quoted stretch and opens the next.
  for (bool first = true; rest_.starts_with('"'); first = false) {
    const std::size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) {
      throw UsageError("line {}, column {}: a quote is opened but never closed", line_, column);
    }
    cell += first ? rest_.substr(1, close - 1) : rest_.substr(0, close);
    rest_.remove_prefix(close + 1);
  }
  next_line_ += static_cast<std::size_t>(std::count(cell.begin(), cell.end(), '\n'));
  const std::size_t end = std::min(rest_.find_first_of(std::string{separator_, '\n'}), rest_.size());
  cell += rest_.substr(0, end);
  rest_.remove_prefix(end);
  return std::string(trim(cell));
}

std::vector<std::string> CsvReader::next() {
  line_ = next_line_++;
  std::vector<std::string> cells;
  for (bool more = true; more;) {
    cells.push_back(next_cell(cells.size() + 1));
    more = rest_.starts_with(separator_);
    if (!rest_.empty()) rest_.remove_prefix(1);
  }
  return cells;
}

std::string column_name(std::string_view cell) {
  std::string name = lower_case(cell);
  std::replace(name.begin(), name.end(), ' ', '_');
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

void drop_empty_tail(std::vector<std::string>& cells) {
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

void check_row_width(const std::vector<std::string>& cells, std::size_t columns, std::size_t line) {
  if (cells.size() <= columns) return;
  throw UsageError("line {}, column {}: {} lies past the header's {} columns", line, cells.size(),
                   quoted_text(cells.back()), columns);
}

std::string csv_cell(std::string_view text) {
  const std::string_view visible = trim(text);
  const bool formula =
      !visible.empty() && std::string_view("=+-@").find(visible.front()) != std::string_view::npos && !to_real(visible);
  // A spreadsheet that splits at semicolons or tabs would start a cell there, quoted or not.
  std::string cell = formula ? "'" : "";
  bool cell_start = false;
  for (const char letter : text) {
    if (cell_start && (letter == '=' || letter == '+' || letter == '-' || letter == '@')) cell += '\'';
    cell_start = std::string_view(";\t\r\n").find(letter) != std::string_view::npos ||
                 (cell_start && (letter == ' ' || letter == '"'));
    cell += letter;
    if (letter == '"') cell += '"';
  }
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

CsvWriter::CsvWriter(std::string_view flag, const std::string& path, const Record& header, bool append) {
  if (path.empty()) return;
  std::vector<std::string> cells;
  for (const auto& [name, value] : header) cells.push_back(csv_cell(name));
  const std::string names = detail::joined(cells, ",");
  const std::optional<std::string> lead = append ? continuation(flag, path, names) : std::nullopt;
  file_.emplace(flag, path, append).write(lead.value_or(names + "\n"), false);
}

void CsvWriter::write(const Record& record, bool is_result) {
  if (!file_) return;
  std::vector<std::string> cells;
  for (const auto& [name, value] : record) cells.push_back(csv_cell(value));
  file_->write(detail::joined(cells, ",") + "\n", is_result);
}

}  // namespace raddle::detail::cli
