// The results of `bench`, and the figures that follow from them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
#include "cli/input/suite.hpp"

namespace raddle::detail::cli {

struct BenchRow {
  SuiteRow suite;
  Run run{};  // without steps if no kernel matched
  Outcome outcome{};
  std::optional<double> microseconds{};
  std::optional<double> baseline_microseconds{};
};

using Figure = std::optional<double>;
using Rows = std::vector<const BenchRow*>;

/// The baseline's time over ours.
Figure ratio(const BenchRow& row);
Figure tflops(const BenchRow& row);
Figure gbps(const BenchRow& row);

/// "-" for no value.
std::string cell(Figure value, int decimals);

/// The rows of each class and pass, in the order in which those first appear.
std::vector<Rows> by_class_and_pass(const std::vector<BenchRow>& rows);

/// The rows that have a figure above 0.
Rows measured(Rows rows, Figure (*figure)(const BenchRow&));

Figure geometric_mean(const Rows& rows, Figure (*figure)(const BenchRow&));

/// The one with the least ratio; null of none.
const BenchRow* worst_of(const Rows& rows);

}  // namespace raddle::detail::cli
