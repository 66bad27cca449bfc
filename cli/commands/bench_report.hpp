// The results of `bench`, as the terminal and the page show them. What was not measured is NaN.
#pragma once

#include "cli/commands/suite_run.hpp"

namespace raddle::detail::cli {

/// Dense GEMMs and moves are shown beside a baseline, and the others by their rates.
inline bool has_baseline(const Workload& workload) { return !workload.grouped() && !workload.is_layer(); }

struct BenchRow {
  SuiteRow suite;
  Run run{};
  Outcome outcome{};
  double microseconds = NAN;
  double baseline_microseconds = NAN;

  [[nodiscard]] double ratio() const { return baseline_microseconds / microseconds; }
  [[nodiscard]] double tflops() const {
    return suite.workload.is_move() ? NAN : teraflops(suite.workload, microseconds);
  }
  [[nodiscard]] double gbps() const { return gigabytes_a_second(suite.workload, microseconds); }
  [[nodiscard]] std::string pass() const {
    return suite.workload.is_layer() ? (suite.workload.trains ? "both" : "forward") : std::string(suite.pass);
  }

  [[nodiscard]] std::vector<Field> fields(const char* time_heading) const {
    const Field time{time_heading, 9, rounded(microseconds, 2)};
    const Field flops{"TFLOP/s", 7, rounded(tflops(), 1)};
    const Field bytes{"GB/s", 7, rounded(gbps(), suite.workload.is_move() ? 1 : 0)};
    const Field plan{suite.workload.is_gemm() ? "kernel split/slices raster/group" : "plan", -1,
                     outcome.good() ? run.label() : outcome.name()};
    if (!has_baseline(suite.workload))
      return {{"name", -26, suite.name}, {"pass", -15, pass()}, time, flops, bytes, plan};
    return {{"name", -22, suite.name},
            time,
            {"baseline", 9, rounded(baseline_microseconds, 2)},
            {"ratio", 6, rounded(ratio(), 3)},
            suite.workload.is_move() ? bytes : flops,
            plan};
  }
};

using BenchClass = std::vector<const BenchRow*>;

/// The rows of each class and pass, in the order in which those first appear.
inline std::vector<BenchClass> by_class_and_pass(const std::vector<BenchRow>& rows) {
  std::vector<BenchClass> classes;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const BenchRow& row : rows) {
    const auto [place, is_new] = places.try_emplace({row.suite.group, row.suite.pass}, classes.size());
    (is_new ? classes.emplace_back() : classes[place->second]).push_back(&row);
  }
  return classes;
}

/// A class's geometric mean ratio and its worst row or, unless it is `compared`, its geometric mean rates.
inline std::vector<Field> summary_of(const BenchClass& all, bool compared) {
  BenchClass known = all;
  std::erase_if(known, [&](const BenchRow* row) { return !((compared ? row->ratio() : row->gbps()) > 0); });
  const auto mean = [&](double (BenchRow::*figure)() const, int decimals) {
    double sum = 0;
    for (const BenchRow* row : known) sum += std::log((row->*figure)());
    return rounded(std::exp(sum / static_cast<double>(known.size())), decimals);
  };
  const Field name{"class", -12, all[0]->suite.group};
  const Field count{"rows", 7, fmt::format("{}/{}", known.size(), all.size())};
  if (!compared) {
    return {name,
            {"pass", -15, all[0]->pass()},
            count,
            {"geomean TFLOP/s", 15, mean(&BenchRow::tflops, 1)},
            {"geomean GB/s", 12, mean(&BenchRow::gbps, 0)}};
  }
  const BenchRow* const worst = known.empty() ? all[0] : std::ranges::min(known, {}, &BenchRow::ratio);
  return {name,
          count,
          {"geomean", 8, mean(&BenchRow::ratio, 3)},
          {"worst", 6, rounded(worst->ratio(), 3)},
          {"", -1, known.empty() ? "" : worst->suite.name}};
}

/// For --report. It has no scripts, and loads nothing. `notes` are sentences on the device, the baseline and tuning.
/// `bandwidth` is a GPU's DRAM's, in bytes a second.
std::string bench_page(const std::vector<BenchRow>& rows, const std::string& title,
                       const std::vector<std::string>& notes, double bandwidth);

}  // namespace raddle::detail::cli
