// The charts of `bench --report`, as SVG.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace raddle::detail::cli {

struct Bar {
  std::string name;
  std::optional<double> value;
  std::string note;  // the tip, which is shown in place of a missing value
};

/// Bars to either side of 1, on a logarithmic scale from 1 / `reach` to `reach`: a loss is as long as the like win.
std::string ratio_chart(std::span<const Bar> bars, double reach);

/// Bars from 0 to `most` TFLOP/s.
std::string rate_chart(std::span<const Bar> bars, double most);

struct RooflinePoint {
  std::string series;
  std::string tip;
  double flops_a_byte = 0;
  double teraflops = 0;
  std::optional<double> baseline_teraflops;
};

/// `points` are not none, and their figures are positive. Without a `bandwidth` (bytes a second), the sloping roof is
/// the best that they reach, as the flat one always is.
std::string roofline_chart(std::span<const RooflinePoint> points, std::optional<double> bandwidth);

}  // namespace raddle::detail::cli
