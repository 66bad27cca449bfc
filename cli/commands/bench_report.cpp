#include "cli/commands/bench_report.hpp"

#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

Record bench_columns(const BenchRow& row, Device device) {
  const bool grouped = row.suite.workload.grouped();
  Record record = suite_columns(row.suite);
  add_choice_columns(record, row.run.assembly ? row.run.kernel() : "",
                     row.run.assembly ? row.run.schedule() : Schedule{});
  record.emplace_back("time_us", number_cell(row.microseconds));
  if (!grouped) {
    record.emplace_back("baseline_us", number_cell(row.baseline_microseconds));
    record.emplace_back("ratio", number_cell(ratio(row)));
  }
  record.emplace_back("tflops", number_cell(tflops(row)));
  if (grouped) record.emplace_back("gbps", number_cell(gbps(row)));
  record.insert(record.end(), {{"disposition", disposition_name(row.outcome.disposition)},
                               {"dtype", input_type_text(row.suite.workload)},
                               {"device", device_name(device)}});
  add_mode_columns(record, row.suite.workload);
  return record;
}

void print_heading(bool grouped, Device device) {
  const char* time = device.kind == Device::Kind::cuda ? "us" : "host us";
  const char* choice = "kernel split/slices raster/group";
  if (grouped) return say("{:<26} {:<15} {:>9} {:>7} {:>6} {}", "name", "pass", time, "TFLOP/s", "GB/s", choice);
  say("{:<22} {:>9} {:>9} {:>6} {:>7} {}", "name", time, "baseline", "ratio", "TFLOP/s", choice);
}

void print_row(const BenchRow& row) {
  const std::string name = printable(row.suite.name);
  const std::string choice = row.outcome.good() ? row.run.label() : disposition_name(row.outcome.disposition);
  if (row.suite.workload.grouped()) {
    return say("{:<26} {:<15} {:>9} {:>7} {:>6} {}", name, row.suite.pass, cell(row.microseconds, 2),
               cell(tflops(row), 1), cell(gbps(row), 0), choice);
  }
  say("{:<22} {:>9} {:>9} {:>6} {:>7} {}", name, cell(row.microseconds, 2), cell(row.baseline_microseconds, 2),
      cell(ratio(row), 3), cell(tflops(row), 1), choice);
}

void print_ratios(const std::vector<BenchRow>& rows) {
  say("\n{:<12} {:>7} {:>8} {:>6}", "class", "rows", "geomean", "worst");
  for (const Rows& all : by_class_and_pass(rows)) {
    const Rows known = measured(all, ratio);
    const BenchRow* worst = worst_of(known);
    say("{:<12} {:>7} {:>8} {:>6}", printable(all.front()->suite.group), fmt::format("{}/{}", known.size(), all.size()),
        cell(geometric_mean(known, ratio), 3),
        worst == nullptr ? "-" : fmt::format("{:>6} {}", cell(ratio(*worst), 3), printable(worst->suite.name)));
  }
}

void print_rates(const std::vector<BenchRow>& rows) {
  say("\n{:<12} {:<15} {:>7} {:>15} {:>12}", "class", "pass", "rows", "geomean TFLOP/s", "geomean GB/s");
  for (const Rows& all : by_class_and_pass(rows)) {
    const Rows known = measured(all, tflops);
    say("{:<12} {:<15} {:>7} {:>15} {:>12}", printable(all.front()->suite.group), all.front()->suite.pass,
        fmt::format("{}/{}", known.size(), all.size()), cell(geometric_mean(known, tflops), 1),
        cell(geometric_mean(known, gbps), 0));
  }
}

}  // namespace raddle::detail::cli
