#include "cli/commands/bench_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace raddle::detail::cli {

Figure ratio(const BenchRow& row) {
  if (!row.microseconds || !row.baseline_microseconds) return std::nullopt;
  return *row.baseline_microseconds / *row.microseconds;
}

Figure tflops(const BenchRow& row) {
  return row.microseconds ? Figure(teraflops(row.suite.workload, *row.microseconds)) : std::nullopt;
}

Figure gbps(const BenchRow& row) {
  return row.microseconds ? Figure(gigabytes_a_second(row.suite.workload, *row.microseconds)) : std::nullopt;
}

std::string cell(Figure value, int decimals) { return value ? fmt::format("{:.{}f}", *value, decimals) : "-"; }

std::vector<Rows> by_class_and_pass(const std::vector<BenchRow>& rows) {
  std::vector<Rows> classes;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const BenchRow& row : rows) {
    const auto [place, is_new] = places.try_emplace({row.suite.group, row.suite.pass}, classes.size());
    if (is_new) classes.emplace_back();
    classes[place->second].push_back(&row);
  }
  return classes;
}

Rows measured(Rows rows, Figure (*figure)(const BenchRow&)) {
  std::erase_if(rows, [figure](const BenchRow* row) { return !(figure(*row) > 0.0); });
  return rows;
}

Figure geometric_mean(const Rows& rows, Figure (*figure)(const BenchRow&)) {
  if (rows.empty()) return std::nullopt;
  double sum = 0;
  for (const BenchRow* row : rows) sum += std::log(figure(*row).value_or(NAN));
  return std::exp(sum / static_cast<double>(rows.size()));
}

const BenchRow* worst_of(const Rows& rows) {
  const auto worst = std::min_element(
      rows.begin(), rows.end(), [](const BenchRow* one, const BenchRow* other) { return ratio(*one) < ratio(*other); });
  return worst == rows.end() ? nullptr : *worst;
}

}  // namespace raddle::detail::cli
