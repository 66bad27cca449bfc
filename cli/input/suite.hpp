// Suite files: named shapes, one a row. A file with a group_sizes column is grouped, and its rows are layers of
// experts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/input/csv.hpp"
#include "cli/input/flags.hpp"
#include "cli/input/workload.hpp"

namespace raddle::detail::cli {

struct SuiteRow {
  std::string group;  // the `class` column
  std::string name;
  Workload workload;
  std::string_view pass{};  // a grouped file's row becomes one of these for each of its passes
};

/// Each row takes its types from `types`. Throws UsageError with the line and the column.
std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types);

/// The rows of the file that pass the filters. Of `problem`, only the flags for fp8 count. Throws UsageError if there
/// are no rows.
std::vector<SuiteRow> read_suite(const SuiteFlags& flags, const ProblemFlags& problem = {});

bool any_packed(const std::vector<SuiteRow>& rows);

/// The row's name and its pass, for messages.
std::string title_of(const SuiteRow& row);

/// class, name, m, n, k, a and b. In a grouped suite: class, name, pass, groups, tokens, n and k.
Record suite_columns(const SuiteRow& row);

/// Appends the columns recipe and fast_accum.
void add_mode_columns(Record& record, const Workload& workload);

/// Appends the columns group_size and zero_points, which are empty without a packed weight. If it is grouped,
/// masked_rows and b come before them.
void add_packing_columns(Record& record, const Workload& workload);

/// Appends the column batches unless it is grouped, and then has_bias.
void add_batch_and_bias_columns(Record& record, const Workload& workload);

}  // namespace raddle::detail::cli
