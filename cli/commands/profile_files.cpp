#include "cli/commands/profile_files.hpp"

#include "cli/output/xml.hpp"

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
  if (output.starts_with("/dev/") && !output.starts_with("/dev/shm/")) return std::string(output);
  return output.empty() ? "" : fmt::format("{}.{}.csv", cut_at(output, ".csv"), operation);
}

ProfileFiles::ProfileFiles(const Flags& flags, const Workload& workload, std::vector<NamedFile> inputs)
    : tags_text_(printable(flags["--tags"])), suite_("raddle." + operation_text(workload)) {
  const Columns own = profile_columns(workload);
  for (const std::string_view item : flags.has("--tags") ? split(tags_text_, ',') : Columns()) {
    const std::size_t colon = item.find(':');
    const std::string_view key = columns_.emplace_back(trim(item.substr(0, colon)));
    if (colon == std::string_view::npos || key.empty() || !tags_.emplace(key, trim(item.substr(colon + 1))).second) {
      throw UsageError("--tags has the item {}, but each must be key:value, with a key of its own", quoted_text(item));
    }
    if (std::ranges::count(own, key) > 0)
      throw UsageError("--tags has the key {}, which is already a column", quoted_text(key));
  }
  columns_.insert(columns_.end(), own.begin(), own.end());

  const NamedFile csv{"--output", profile_path(flags["--output"], operation_text(workload))};
  const NamedFile junit{"--junit-output", junit_path(flags["--junit-output"], operation_text(workload))};
  for (const FlagName name : std::array<FlagName, 3>{"--problem-sizes-file", "--kernels-file", "--testlist-file"}) {
    inputs.push_back({name.flag->name, flags[name]});
  }
  check_outputs({csv, junit}, std::move(inputs));
  output_.emplace(csv, columns_, flags.boolean("--append"));
  if (junit.path.empty()) return;
  junit_.emplace(junit);
  junit_end_ = junit_head().size();
  append_to_junit("", false);
}

void ProfileFiles::write(std::string_view name, const Outcome& outcome, Cells cells) {
  cells = std::move(cells) | tags_;
  output_->write(cells, outcome.is_result());
  if (!junit_) return;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> time = now - std::exchange(last_row_, now);
  Xml document;
  Xml& test = add(document, "testcase", "",
                  {{"classname", suite_}, {"name", name}, {"time", fmt::format("{:.3f}", time.count())}});
  const auto mark = [&](const char* tag, std::size_t& count) {
    ++count;
    add(test, tag, "", {{"message", outcome.reason.empty() ? disposition_name(outcome.disposition) : outcome.reason}});
  };
  auto& [tests, failures, errors, skipped] = counts_;
  ++tests;
  if (outcome.disposition == Disposition::incorrect) mark("failure", failures);
  if (outcome.disposition == Disposition::failed) mark("error", errors);
  if (outcome.disposition == Disposition::not_run || outcome.skipped()) mark("skipped", skipped);
  std::string& lines = add(test, "system-out").data();
  for (const std::string_view column : columns_) {
    if (!cells[column].text.empty()) lines += fmt::format("{}={}\n", column, printable(cells[column].text));
  }
  append_to_junit(markup(document), outcome.is_result());
}

/// Padded, so that it can be written over as the counts grow.
std::string ProfileFiles::junit_head() const {
  const auto [tests, failures, errors, skipped] = counts_;
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{}\" {:<80}>\n", suite_,
      fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}")", tests, failures, errors, skipped));
}

void ProfileFiles::append_to_junit(const std::string& text, bool is_result) {
  junit_->seek(junit_end_);
  junit_->write(text + "</testsuite>\n", is_result);
  junit_end_ += text.size();
  junit_->seek(0);
  junit_->write(junit_head(), false);
}

}  // namespace raddle::detail::cli
