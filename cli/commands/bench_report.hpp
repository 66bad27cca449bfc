// The results of `bench`, and how it shows them: on the terminal, and as a page.
#pragma once

#include "cli/commands/columns.hpp"
#include "cli/input/suite.hpp"

namespace raddle::detail::cli {

struct BenchRow {
  SuiteRow suite;
  Run run{};
  Outcome outcome{};
  Figure microseconds{};
  Figure baseline_microseconds{};

  /// The baseline's time over ours.
  [[nodiscard]] Figure ratio() const;
  [[nodiscard]] Figure tflops() const;
  [[nodiscard]] Figure gbps() const;
};

/// The rows of one class and pass.
struct BenchClass {
  using Reader = Figure (BenchRow::*)() const;

  std::vector<const BenchRow*> rows;

  /// Those whose figure is above 0.
  [[nodiscard]] BenchClass measured(Reader figure) const;
  [[nodiscard]] Figure geometric_mean(Reader figure) const;
  /// The one with the least ratio; null of none.
  [[nodiscard]] const BenchRow* worst() const;
};

/// In the order in which they first appear.
std::vector<BenchClass> by_class_and_pass(const std::vector<BenchRow>& rows);

/// "-" for no value.
std::string figure_text(Figure value, int decimals);

/// Dense GEMMs and moves are shown beside a baseline, and the others by their rates.
inline bool has_baseline(const Workload& workload) { return !workload.grouped() && !workload.is_layer(); }

void print_heading(const Workload& workload, Device device);
void print_row(const BenchRow& row);
/// Each class's geometric mean ratio and worst row.
void print_ratios(const std::vector<BenchRow>& rows);
/// The geometric mean rates of each class and pass.
void print_rates(const std::vector<BenchRow>& rows);

struct BenchSetting {
  std::string suite;
  std::vector<std::string> notes;  // sentences on the device, the baseline and tuning
  Figure bandwidth;                // of a GPU's DRAM, in bytes a second
};

/// For --report. It has no scripts, and loads nothing.
std::string bench_page(const std::vector<BenchRow>& rows, const BenchSetting& setting);

}  // namespace raddle::detail::cli
