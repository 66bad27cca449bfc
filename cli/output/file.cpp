#include "cli/output/file.hpp"

#include <boost/algorithm/string/erase.hpp>
#include <filesystem>
#include <iomanip>

namespace raddle::detail::cli {
namespace {

namespace fs = std::filesystem;

bool has_contents(const std::string& path) {
  std::error_code error;
  return fs::file_size(path, error) > 0 && !error;
}

/// The errno that opening it would meet, or 0.
int obstacle_to_writing(const std::string& path) {
  if (access(path.c_str(), W_OK) == 0) return fs::is_directory(path) ? EISDIR : 0;
  if (const fs::path link(path); errno == ENOENT && fs::is_symlink(link))
    return obstacle_to_writing(link.parent_path() / fs::read_symlink(link));
  return errno == ENOENT && access((path.substr(0, path.rfind('/') + 1) + ".").c_str(), W_OK) == 0 ? 0 : errno;
}

/// What must come before more rows in a file that has some.
std::string continuation(const std::string& path, const std::string& header) {
  std::ifstream stream(path);
  std::string start(2 * header.size(), '\0');  // room for quotes and a byte order mark
  stream.get(start.data(), std::ssize(start));
  // A zero ends the line too, so UTF-16 never matches.
  const std::string line = decoded(trim(start.substr(0, start.find_first_of("\r\0", 0, 2))));
  refuse_if(boost::erase_all_copy(line, "\"") != boost::erase_all_copy(header, "\""),
            "--output: cannot append to {}: its first line is not this run's header, {}", path, quoted_text(header));
  return stream.seekg(-1, std::ios::end).get() == '\n' ? "" : "\n";
}

}  // namespace

void check_outputs(const std::vector<NamedFile>& outputs, std::vector<NamedFile> inputs) {
  inputs.insert(inputs.end(), {{"tuning file", environment(kTuningFileVariable)}, {"tuning file", kDefaultTuningFile}});
  const std::size_t first_output = inputs.size();
  for (const auto& [flag, path] : outputs) {
    if (path.empty()) continue;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      refuse_if(same_file(path, inputs[index].path), "{} leads to {}, which is the {} {}", flag, path,
                inputs[index].name, index < first_output ? "itself" : "too");
    }
    refuse_if(has_contents(path) && is_tuning_file(path), "{} leads to {}, which is a tuning file", flag, path);
    const int error = obstacle_to_writing(path);
    refuse_if(error != 0, "{}: cannot write {}: {}", flag, path, std::generic_category().message(error));
    inputs.push_back({flag, path});
  }
}

OutputFile::OutputFile(std::string path, bool append) : path_(std::move(path)) {
  is_stdout_ = path_ == "/dev/stdout" || same_file(path_, "/dev/stdout");
  if (is_stdout_ || (!append && has_contents(path_))) return;
  file_.open(path_, append ? std::ios::app : std::ios::out);
  if (!file_) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

OutputFile::~OutputFile() {
  if (!file_.is_open() && !is_stdout_) complain("there is no result, so {} is left as it was", path_);
}

void OutputFile::write(std::string_view text, bool is_result) {
  if (is_stdout_) return say_line(std::string(text));  // a stream of its own would write over what is printed
  stream() << text;
  if (is_result && !file_.is_open()) {
    file_.open(path_);
    file_ << std::exchange(held_back_, {}).view();
  }
  if (!stream().flush() || !file_) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

std::string csv_cell(std::string_view text) {
  const auto starts_formula = [](std::string_view start) { return start.find_first_of("=+-@") == 0; };
  std::string cell = starts_formula(trim(text)) && !to_number<double>(trim(text)) ? "'" : "";
  // A spreadsheet that splits at semicolons or tabs would start a cell there, quoted or not.
  for (bool cell_start = false; const char& letter : text) {
    if (cell_start && starts_formula({&letter, 1})) cell += '\'';
    cell_start = std::string_view(cell_start ? ";\t\r\n \"" : ";\t\r\n").find(letter) != std::string_view::npos;
    cell += letter;
  }
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  return (std::ostringstream() << std::quoted(cell, '"', '"')).str();
}

CsvWriter::CsvWriter(const std::string& path, Words columns, bool append) : columns_(std::move(columns)) {
  if (path.empty()) return;
  std::vector<std::string> names(columns_.size());
  std::ranges::transform(columns_, names.begin(), csv_cell);
  const std::string header = joined(names, ",");
  const std::string lead = append && has_contents(path) ? continuation(path, header) : header + "\n";
  file_.emplace(path, append).write(lead, false);
}

void CsvWriter::write(Cells cells, bool is_result) {
  if (!file_) return;
  std::vector<std::string> row(columns_.size());
  std::ranges::transform(columns_, row.begin(), [&](std::string_view column) { return csv_cell(cells[column].text); });
  file_->write(joined(row, ",") + "\n", is_result);
}

}  // namespace raddle::detail::cli
