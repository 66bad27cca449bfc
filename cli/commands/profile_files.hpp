// The files that `profile` writes its rows to: a CSV, and JUnit test cases for CI servers.
#pragma once

#include "cli/commands/columns.hpp"
#include "cli/output/xml.hpp"

namespace raddle::detail::cli {

/// For the operation gemm and the ending .junit.xml, all of data, data.xml and data.junit.xml become
/// data.gemm.junit.xml.
inline std::string profile_path(std::string path, std::string_view operation, std::string_view ending = ".csv") {
  if (path.empty() || (path.starts_with("/dev/") && !path.starts_with("/dev/shm/"))) return path;
  for (const std::string_view part : {ending.substr(ending.rfind('.')), ending.substr(0, ending.find('.', 1))}) {
    const std::size_t found = path.rfind(part);
    if (found != path.npos && path.find('/', found) == path.npos) path.resize(found);
    if (part == ending) break;
  }
  return fmt::format("{}.{}{}", path, operation, ending);
}

class ProfileFiles {
 public:
  /// For rows like `workload`'s. Throws UsageError before it changes either file.
  ProfileFiles(const Flags& flags, const Workload& workload, std::vector<NamedFile> inputs = {})
      : tags_text_(printable(flags["--tags"])), suite_("raddle." + operation_text(workload)) {
    const Words own = profile_columns(workload);
    for (const std::string_view item : flags.has("--tags") ? split(tags_text_, ',') : Words()) {
      const std::size_t colon = item.find(':');
      const std::string_view key = columns_.emplace_back(trim(item.substr(0, colon)));
      refuse_if(colon == item.npos || key.empty() || !tags_.emplace(key, trim(item.substr(colon + 1))).second,
                "--tags has the item {}, but each must be key:value, with a key of its own", quoted_text(item));
      refuse_if(std::ranges::count(own, key) > 0, "--tags has the key {}, which is already a column", quoted_text(key));
    }
    columns_.insert(columns_.end(), own.begin(), own.end());
    const std::string csv = profile_path(flags["--output"], operation_text(workload));
    const std::string junit = profile_path(flags["--junit-output"], operation_text(workload), ".junit.xml");
    flags.require(junit.empty() || (junit.ends_with(".xml") && !same_file(junit, "/dev/stdout")), "--junit-output",
                  "it needs a file of its own, which is written over after each row");
    check_outputs({{"--output", csv}, {"--junit-output", junit}}, std::move(inputs));
    output_.emplace(csv, columns_, flags.boolean("--append"));
    if (!junit.empty()) junit_.emplace(junit).write(junit_head() + kJunitTail, false);
  }

  /// The JUnit file is a whole document after every row.
  void write(std::string_view name, const Outcome& outcome, Cells cells) {
    cells = std::move(cells) | tags_;
    output_->write(cells, outcome.is_result());
    if (!junit_) return;
    Xml document;
    const double time = seconds_since(std::exchange(last_row_, std::chrono::steady_clock::now()));
    Xml& test = add(document, "testcase", "", {{"classname", suite_}, {"name", name}, {"time", rounded(time, 3)}});
    constexpr const char* kMarks[] = {"", "", "skipped", "failure", "error", "skipped", "skipped"};  // by disposition
    const char* const mark = kMarks[static_cast<int>(outcome.disposition)];
    ++counts_["test"];
    ++counts_[mark];
    if (*mark != '\0') add(test, mark, "", {{"message", outcome.reason.empty() ? outcome.name() : outcome.reason}});
    for (std::string& lines = add(test, "system-out").data(); const std::string_view column : columns_) {
      if (!cells[column].text.empty()) lines += fmt::format("{}={}\n", column, printable(cells[column].text));
    }
    (junit_->stream().seekp(0) << junit_head()).seekp(-std::ssize(std::string_view(kJunitTail)), std::ios::end);
    junit_->write(markup(document) + kJunitTail, outcome.is_result());
  }

 private:
  static constexpr const char* kJunitTail = "</testsuite>\n";

  /// Padded, so that it can be written over as the counts grow.
  std::string junit_head() {
    return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{}\" {:<80}>\n", suite_,
                       fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}")", counts_["test"],
                                   counts_["failure"], counts_["error"], counts_["skipped"]));
  }

  std::string tags_text_;
  Cells tags_;  // cutlass_profiler's --tags: columns of the user's own, the same in every row
  Words columns_;
  std::optional<CsvWriter> output_;
  std::optional<OutputFile> junit_;
  std::string suite_;
  std::map<std::string_view, std::size_t> counts_;
  std::chrono::steady_clock::time_point last_row_ = std::chrono::steady_clock::now();
};

}  // namespace raddle::detail::cli
