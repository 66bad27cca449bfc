// The files that `profile` writes its rows to: a CSV, and JUnit test cases for CI servers.
#pragma once

#include "cli/commands/columns.hpp"

namespace raddle::detail::cli {

/// For the operation gemm, data.csv and data both become data.gemm.csv. An empty path stays empty.
std::string profile_path(std::string_view output, std::string_view operation);

class ProfileFiles {
 public:
  /// For rows like `workload`'s. Throws UsageError before it changes either file. `inputs` are any that the command
  /// line does not name.
  ProfileFiles(const Flags& flags, const Workload& workload, std::vector<NamedFile> inputs = {});

  /// The JUnit file is a whole document after every row.
  void write(std::string_view name, const Outcome& outcome, Cells cells);

 private:
  [[nodiscard]] std::string junit_head() const;
  void append_to_junit(const std::string& text, bool is_result);

  std::string tags_text_;
  Cells tags_;  // cutlass_profiler's --tags: columns of the user's own, the same in every row
  Columns columns_;
  std::optional<CsvWriter> output_;
  std::optional<OutputFile> junit_;
  std::string suite_;
  std::array<std::size_t, 4> counts_{};  // of tests, failures, errors and those skipped
  std::size_t junit_end_ = 0;            // of the last case
  std::chrono::steady_clock::time_point last_row_ = std::chrono::steady_clock::now();
};

}  // namespace raddle::detail::cli
