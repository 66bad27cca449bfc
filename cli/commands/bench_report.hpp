// What `bench` prints and writes: ratios to the baseline for a dense suite, and rates for a grouped one.
#pragma once

#include <vector>

#include "cli/commands/bench_rows.hpp"

namespace raddle::detail::cli {

Record bench_columns(const BenchRow& row, Device device);

void print_heading(bool grouped, Device device);
void print_row(const BenchRow& row);

/// Each class's geometric mean ratio and worst row.
void print_ratios(const std::vector<BenchRow>& rows);

/// The geometric mean rates of each class and pass.
void print_rates(const std::vector<BenchRow>& rows);

}  // namespace raddle::detail::cli
