// Suite files: named shapes, one a row. A file with a group_sizes column is grouped, and its rows are layers of
// experts.
#pragma once

#include "cli/input/problem.hpp"
#include "cli/output/table.hpp"

namespace raddle::detail::cli {

struct SuiteRow {
  std::string group;  // the `class` column
  std::string name;
  Workload workload;
  std::string_view pass{};  // a grouped file's row becomes one of these for each of its passes
};

struct Suite {
  std::vector<SuiteRow> rows;
  std::vector<std::string> unread;  // the columns that look like settings, but are none
};

/// Each row takes its operation and its types from `types`. Throws UsageError with the line and the column.
Suite parse_suite(std::string_view bytes, const Workload& types);

/// The rows of the flags' suite that pass --class and --name. Throws UsageError if there are none.
std::vector<SuiteRow> read_suite(const Flags& flags);

/// The row's name and its pass, for messages.
std::string title_of(const SuiteRow& row);

/// Its class and name. A pass adds its own name and its layer's sizes: tokens, n and k.
Cells suite_cells(const SuiteRow& row);

}  // namespace raddle::detail::cli
