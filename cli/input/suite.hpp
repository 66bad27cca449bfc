// Suite files: named shapes, one a row. With a group_sizes column, the rows are layers of experts.
#pragma once

#include "cli/input/problem.hpp"
#include "cli/output/file.hpp"

namespace raddle::detail::cli {

struct SuiteRow {
  std::string group;  // the `class` column
  std::string name;
  Workload workload;
  std::string_view pass{};  // a grouped file's row becomes one of these for each of its passes
  Shape layer{};            // of such a row: its tokens, N and K

  /// For messages.
  [[nodiscard]] std::string title() const {
    return fmt::format("{}{}{}", printable(name), pass.empty() ? "" : " ", pass);
  }
  [[nodiscard]] Cells cells() const {
    const Cells of_pass{{"pass", pass}, {"tokens", layer.m}, {"n", layer.n}, {"k", layer.k}};
    return Cells{{"class", group}, {"name", name}} | (pass.empty() ? Cells() : of_pass);
  }
};

/// Each row takes its operation and its types from `types`. Throws UsageError with the line and the column. Columns
/// that look like settings, but are none, are named on stderr.
std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types);

/// The rows of the flags' suite that pass --class and --name. Throws UsageError if there are none.
std::vector<SuiteRow> read_suite(const Flags& flags);

}  // namespace raddle::detail::cli
