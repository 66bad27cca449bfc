#include "cli/commands/profile_files.hpp"

#include <algorithm>
#include <utility>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {
namespace {

/// Up to the last `suffix` in the file's own name.
std::string_view cut_at(std::string_view path, std::string_view suffix) {
  const std::size_t found = path.rfind(suffix);
  return path.find('/', found) == std::string_view::npos ? path.substr(0, found) : path;
}

/// Like profile_path, for data.xml, which becomes data.gemm.junit.xml.
std::string junit_path(std::string_view output, std::string_view operation) {
  return output.empty() ? "" : fmt::format("{}.{}.junit.xml", cut_at(cut_at(output, ".xml"), ".junit"), operation);
}

}  // namespace

std::string profile_path(std::string_view output, std::string_view operation) {
  return output.empty() ? "" : fmt::format("{}.{}.csv", cut_at(output, ".csv"), operation);
}

ProfileFiles::ProfileFiles(const Flags& flags, std::string_view operation, const Record& header,
                           std::vector<NamedFile> inputs)
    : tags_(parse_tags(flags.tags)) {
  for (const auto& tag : tags_) {
    if (std::any_of(header.begin(), header.end(), [&](const auto& column) { return column.first == tag.first; })) {
      throw UsageError("--tags has the key {}, which is already a column", quoted_text(tag.first));
    }
  }
  const std::string csv = profile_path(flags.output, operation);
  const std::string junit = junit_path(flags.junit_output, operation);
  inputs.push_back({"--problem-sizes-file", flags.problem.problem_sizes_file});
  inputs.push_back({"--kernels-file", flags.choice.kernels_file});
  inputs.push_back({"--testlist-file", flags.choice.testlist_file});
  check_outputs({{"--output", csv}, {"--junit-output", junit}}, std::move(inputs));
  output_.emplace("--output", csv, tagged(header), parse_boolean("--append", flags.append, false));
  if (!junit.empty()) junit_.emplace("--junit-output", junit, fmt::format("raddle.{}", operation));
}

void ProfileFiles::write(std::size_t problem, std::string_view what, const Outcome& outcome, const Record& columns) {
  const Record record = tagged(columns);
  if (output_) output_->write(record, outcome.is_result());
  if (!junit_) return;
  const auto now = std::chrono::steady_clock::now();
  junit_->write(fmt::format("Problem {}: {}", problem, what), outcome,
                std::chrono::duration<double>(now - std::exchange(last_row_, now)).count(), record);
}

Record ProfileFiles::tagged(const Record& columns) const {
  Record record(tags_.begin(), tags_.end());
  record.insert(record.end(), columns.begin(), columns.end());
  return record;
}

}  // namespace raddle::detail::cli
