#include "cli/commands/bench_report.hpp"

namespace raddle::detail::cli {
namespace {

constexpr char kRatioLine[] = "{:<22} {:>9} {:>9} {:>6} {:>7} {}";
constexpr char kRateLine[] = "{:<26} {:<15} {:>9} {:>7} {:>6} {}";

std::string pass_text(const SuiteRow& row) {
  return row.workload.is_layer() ? (row.workload.trains ? "both" : "forward") : std::string(row.pass);
}

}  // namespace

Figure BenchRow::ratio() const {
  return microseconds && baseline_microseconds ? Figure(*baseline_microseconds / *microseconds) : std::nullopt;
}

Figure BenchRow::tflops() const {
  return microseconds && !suite.workload.is_move() ? Figure(teraflops(suite.workload, *microseconds)) : std::nullopt;
}

Figure BenchRow::gbps() const {
  return microseconds ? Figure(gigabytes_a_second(suite.workload, *microseconds)) : std::nullopt;
}

BenchClass BenchClass::measured(Reader figure) const {
  BenchClass known = *this;
  std::erase_if(known.rows, [figure](const BenchRow* row) { return !((row->*figure)() > 0.0); });
  return known;
}

Figure BenchClass::geometric_mean(Reader figure) const {
  double sum = 0;
  for (const BenchRow* row : rows) sum += std::log((row->*figure)().value_or(NAN));
  return rows.empty() ? std::nullopt : Figure(std::exp(sum / static_cast<double>(rows.size())));
}

const BenchRow* BenchClass::worst() const {
  return rows.empty() ? nullptr : std::ranges::min(rows, {}, &BenchRow::ratio);
}

std::vector<BenchClass> by_class_and_pass(const std::vector<BenchRow>& rows) {
  std::vector<BenchClass> classes;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const BenchRow& row : rows) {
    const auto [place, is_new] = places.try_emplace({row.suite.group, row.suite.pass}, classes.size());
    if (is_new) classes.emplace_back();
    classes[place->second].rows.push_back(&row);
  }
  return classes;
}

std::string figure_text(Figure value, int decimals) { return value ? fmt::format("{:.{}f}", *value, decimals) : "-"; }

void print_heading(const Workload& workload, Device device) {
  const char* time = device.kind == Device::Kind::cuda ? "us" : "host us";
  const char* choice = workload.is_gemm() ? "kernel split/slices raster/group" : "plan";
  if (!has_baseline(workload)) return say(kRateLine, "name", "pass", time, "TFLOP/s", "GB/s", choice);
  say(kRatioLine, "name", time, "baseline", "ratio", workload.is_move() ? "GB/s" : "TFLOP/s", choice);
}

void print_row(const BenchRow& row) {
  const Workload& workload = row.suite.workload;
  const std::string name = printable(row.suite.name);
  const std::string time = figure_text(row.microseconds, 2);
  const std::string choice = row.outcome.good() ? row.run.label() : disposition_name(row.outcome.disposition);
  if (!has_baseline(workload)) {
    return say(kRateLine, name, pass_text(row.suite), time, figure_text(row.tflops(), 1), figure_text(row.gbps(), 0),
               choice);
  }
  say(kRatioLine, name, time, figure_text(row.baseline_microseconds, 2), figure_text(row.ratio(), 3),
      figure_text(workload.is_move() ? row.gbps() : row.tflops(), 1), choice);
}

void print_ratios(const std::vector<BenchRow>& rows) {
  say("\n{:<12} {:>7} {:>8} {:>6}", "class", "rows", "geomean", "worst");
  for (const BenchClass& all : by_class_and_pass(rows)) {
    const BenchClass known = all.measured(&BenchRow::ratio);
    const BenchRow* worst = known.worst();
    say("{:<12} {:>7} {:>8} {:>6}", printable(all.rows[0]->suite.group),
        fmt::format("{}/{}", known.rows.size(), all.rows.size()),
        figure_text(known.geometric_mean(&BenchRow::ratio), 3),
        worst == nullptr ? "-" : fmt::format("{:>6} {}", figure_text(worst->ratio(), 3), printable(worst->suite.name)));
  }
}

void print_rates(const std::vector<BenchRow>& rows) {
  say("\n{:<12} {:<15} {:>7} {:>15} {:>12}", "class", "pass", "rows", "geomean TFLOP/s", "geomean GB/s");
  for (const BenchClass& all : by_class_and_pass(rows)) {
    const BenchClass known = all.measured(&BenchRow::tflops);
    say("{:<12} {:<15} {:>7} {:>15} {:>12}", printable(all.rows[0]->suite.group), pass_text(all.rows[0]->suite),
        fmt::format("{}/{}", known.rows.size(), all.rows.size()),
        figure_text(known.geometric_mean(&BenchRow::tflops), 1), figure_text(known.geometric_mean(&BenchRow::gbps), 0));
  }
}

}  // namespace raddle::detail::cli
