// Suite files: named shapes, one a row.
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
};

/// Each row takes its types from `types`. Throws UsageError with the line and the column.
std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types);

/// The rows of the file that pass the filters. Throws UsageError if there are none.
std::vector<SuiteRow> read_suite(const SuiteFlags& flags);

/// class, name, m, n, k, a and b.
Record suite_columns(const SuiteRow& row);

/// Throws UsageError if `output` is the suite file itself.
void refuse_to_overwrite(const SuiteFlags& suite, std::string_view flag, const std::string& output);

}  // namespace raddle::detail::cli
