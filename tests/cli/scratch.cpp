#include "tests/cli/scratch.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "cli/input/table.hpp"
#include "src/internal/host.hpp"
#include "tests/support/paths.hpp"

namespace raddle::test {

int occurrences(std::string_view text, std::string_view piece) {
  int count = 0;
  for (std::size_t at = 0; (at = text.find(piece, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

bool has_hopper() {
  return cuda_device_count() > 0 && detail::gpu_for(Device::cuda(), 0, detail::Purpose::run)->arch == 90;
}

Scratch::Scratch() : folder_(std::filesystem::temp_directory_path() / "raddle-cli-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot create " + folder_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void Scratch::write(const std::string& name, const std::string& text) const { std::ofstream(path(name)) << text; }

std::string Scratch::read(const std::string& name) const { return detail::read_small_file(path(name)); }

std::vector<std::string> Scratch::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) names.push_back(entry.path().filename());
  std::erase_if(names, [](const std::string& name) { return name.starts_with(".std"); });
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<Row> Scratch::table(const std::string& name) const {
  const std::string text = read(name);
  std::string_view rest = text;
  std::size_t line = 1;
  const std::vector<std::string> header = detail::cli::take_record(rest, ',', line).cells;
  std::vector<Row> rows;
  while (!rest.empty()) {
    const std::vector<std::string> cells = detail::cli::take_record(rest, ',', line).cells;
    if (cells.size() != header.size()) throw std::runtime_error(name + " has a row that does not fit its header");
    Row& row = rows.emplace_back();
    for (std::size_t index = 0; index < cells.size(); ++index) row[header[index]] = cells[index];
  }
  return rows;
}

Finished Scratch::raddle(const std::string& arguments, const std::string& variables) const {
  const int status = std::system(fmt::format("cd '{}' && RADDLE_TUNING_FILE= {} '{}' {} >.stdout 2>.stderr", folder_,
                                             variables, cli_path(), arguments)
                                     .c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read(".stdout"), read(".stderr")};
}

std::string Scratch::succeed(const std::string& arguments, const std::string& variables) const {
  const Finished finished = raddle(arguments, variables);
  EXPECT_EQ(finished.exit_code, 0) << arguments << "\n" << finished.err;
  return finished.out;
}

std::vector<Row> Scratch::profile(const std::string& arguments, const std::string& operation) const {
  succeed(fmt::format("profile --output=data --operation={} {}", operation, arguments));
  return table(fmt::format("data.{}.csv", operation));
}

void Scratch::expect_refusal(const std::string& arguments, const std::string& message) const {
  const Finished finished = raddle(arguments);
  EXPECT_EQ(finished.exit_code, 2) << arguments;
  EXPECT_NE(finished.err.find(message), std::string::npos) << arguments << "\n" << finished.err;
}

}  // namespace raddle::test
