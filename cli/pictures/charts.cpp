#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kWidth = 920;
constexpr double kNamesWidth = 270;
constexpr std::size_t kLongestName = 40;
constexpr double kRowHeight = 20;
constexpr double kBarsTop = 24;
constexpr double kValueRoom = 52;

double row_middle(std::size_t row) { return kBarsTop + kRowHeight * (static_cast<double>(row) + 0.5); }

/// Cut between characters.
std::string shortened(std::string name) {
  if (name.size() <= kLongestName) return name;
  std::size_t end = kLongestName - 1;
  while (end > 0 && (name[end] & 0xc0) == 0x80) --end;
  return name.substr(0, end) + "…";
}

void draw_rule(Svg& svg, double x, std::size_t rows, std::string_view label, const char* colour = kRule) {
  svg.line({x, kBarsTop - 4}, {x, row_middle(rows) - kRowHeight / 2}, colour);
  svg.text({x, 10}, label, {Anchor::middle, 11, kFaintInk});
}

struct BarEnd {
  double x = 0;
  std::string label;
};

/// Bars that start at `origin`, and are of the bad colour if they go left.
template <class End>
Xml finish_bars(Svg& svg, std::span<const Bar> bars, double origin, std::string_view label, const End& end_of) {
  for (std::size_t row = 0; row < bars.size(); ++row) {
    const Bar& bar = bars[row];
    const double y = row_middle(row);
    svg.text({kNamesWidth - 8, y}, shortened(bar.name), {Anchor::end});
    if (!bar.value) {
      svg.text({origin + 6, y}, bar.note, {Anchor::start, 11, kBad, true});
      continue;
    }
    const BarEnd end = end_of(*bar.value);
    const bool left = end.x < origin;
    const char* colour = left ? kBad : kGood;
    svg.box({std::min(origin, end.x), y - 7, std::max(std::abs(end.x - origin), 1.0), 14}, {colour}, bar.note);
    svg.text({end.x + (left ? -5 : 5), y}, end.label, {left ? Anchor::end : Anchor::start, 11, colour, true});
  }
  return svg.finish(kWidth, row_middle(bars.size()), label);
}

/// Logarithmic, with room at both ends.
struct Axis {
  Axis(double least, double most, double from_pixel, double to_pixel)
      : low(least / 2), high(most * 2), from(from_pixel), to(to_pixel) {}

  [[nodiscard]] double pixel(double value) const {
    return std::lerp(from, to, std::log(value / low) / std::log(high / low));
  }

  /// The powers of ten and, where there is room, twice and five times those.
  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int power = static_cast<int>(std::floor(std::log10(low))); std::pow(10, power) <= high; ++power) {
      for (const int digit : {1, 2, 5}) {
        const double value = digit * std::pow(10, power);
        if (value >= low && value <= high && (digit == 1 || high < 2e4 * low)) values.push_back(value);
      }
    }
    return values;
  }

  double low;
  double high;
  double from;
  double to;
};

void draw_grid(Svg& svg, const Axis& x, const Axis& y) {
  svg.box({x.from, y.to, x.to - x.from, y.from - y.to}, {"none", kRule});
  for (const double value : x.ticks()) {
    svg.line({x.pixel(value), y.from}, {x.pixel(value), y.to}, kRule, 0.5);
    svg.text({x.pixel(value), y.from + 14}, fmt::format("{:g}", value), {Anchor::middle, 11, kFaintInk});
  }
  for (const double value : y.ticks()) {
    svg.line({x.from, y.pixel(value)}, {x.to, y.pixel(value)}, kRule, 0.5);
    svg.text({x.from - 6, y.pixel(value)}, fmt::format("{:g}", value), {Anchor::end, 11, kFaintInk});
  }
  svg.text({(x.from + x.to) / 2, y.from + 34}, "FLOPs a byte", {Anchor::middle});
  svg.text({x.from, y.to - 16}, "TFLOP/s", {Anchor::middle});
}

}  // namespace

Xml ratio_chart(std::span<const Bar> bars, double reach) {
  const double centre = (kNamesWidth + kWidth) / 2;
  const double half = kWidth - centre - kValueRoom;
  const auto pixel = [=](double ratio) { return centre + half * std::log(ratio) / std::log(reach); };
  Svg svg;
  double room = 0;
  for (const double tick : {1.05, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0, 100.0}) {
    if (tick > reach || pixel(tick) < std::max(room, centre + kValueRoom)) continue;
    room = pixel(tick) + kValueRoom;
    for (const double ratio : {tick, 1 / tick})
      draw_rule(svg, pixel(ratio), bars.size(), fmt::format("{:.2f}×", ratio));
  }
  draw_rule(svg, centre, bars.size(), "1×", kInk);
  return finish_bars(svg, bars, centre, "Speed-ups", [&](double ratio) {
    return BarEnd{pixel(ratio), fmt::format("{:.3f}×", ratio)};
  });
}

Xml rate_chart(std::span<const Bar> bars, double most) {
  Svg svg;
  draw_rule(svg, kNamesWidth, bars.size(), "TFLOP/s", kInk);
  return finish_bars(svg, bars, kNamesWidth, "Rates", [most](double rate) {
    return BarEnd{std::lerp(kNamesWidth, kWidth - 2 * kValueRoom, rate / most), fmt::format("{:.4g}", rate)};
  });
}

Xml roofline_chart(std::span<const RooflinePoint> points, std::optional<double> bandwidth) {
  constexpr const char* kSeriesColours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                            "#56b4e9", "#d55e00", "#6a3d9a", "#000000"};
  std::vector<double> intensities;
  std::vector<double> rates;
  double best_slope = 0;  // TB/s
  for (const RooflinePoint& point : points) {
    intensities.push_back(point.flops_a_byte);
    for (const double rate : {point.teraflops, point.baseline_teraflops.value_or(point.teraflops)}) {
      rates.push_back(rate);
      best_slope = std::max(best_slope, rate / point.flops_a_byte);
    }
  }
  const auto [slowest, fastest] = std::minmax_element(rates.begin(), rates.end());
  const auto [least, most] = std::minmax_element(intensities.begin(), intensities.end());
  const double slope = bandwidth ? *bandwidth / 1e12 : best_slope;
  const double ridge = *fastest / slope;
  const Axis x(std::min(*least, ridge), std::max(*most, ridge), 64, kWidth - 220);
  const Axis y(*slowest, *fastest, 460, 32);

  Svg svg;
  draw_grid(svg, x, y);
  const double foot = std::max(x.low, y.low / slope);
  const Point corner{x.pixel(ridge), y.pixel(*fastest)};
  const Point start{x.pixel(foot), y.pixel(foot * slope)};
  svg.line(start, corner, kInk, 1.5);
  svg.line(corner, {x.to, corner.y}, kInk, 1.5);
  svg.text({x.to - 4, corner.y - 12}, fmt::format("fastest here: {:.4g} TFLOP/s", *fastest), {Anchor::end, 11});

  std::vector<std::string_view> series;
  Point legend{x.to + 24, y.to + 6};
  const auto explain = [&](std::string_view text) {
    svg.text({legend.x + 12, legend.y}, text, {Anchor::start, 11});
    legend.y += kRowHeight;
  };
  const Paint hollow{"white", kFaintInk};
  for (const RooflinePoint& point : points) {
    if (!point.baseline_teraflops) continue;
    const Point baseline{x.pixel(point.flops_a_byte), y.pixel(*point.baseline_teraflops)};
    svg.line(baseline, {baseline.x, y.pixel(point.teraflops)}, kFaintInk);
    svg.dot(baseline, 3.5, hollow, point.tip);
  }
  for (const RooflinePoint& point : points) {
    // The series past the last colour share it.
    const auto found = static_cast<std::size_t>(std::find(series.begin(), series.end(), point.series) - series.begin());
    const Paint paint{kSeriesColours[std::min(found, std::size(kSeriesColours) - 1)], "white", 0.5};
    if (found == series.size() && found < std::size(kSeriesColours)) {
      series.emplace_back(point.series);
      svg.dot(legend, 4, paint);
      explain(shortened(point.series) + (series.size() == std::size(kSeriesColours) ? " and any others" : ""));
    }
    svg.dot({x.pixel(point.flops_a_byte), y.pixel(point.teraflops)}, 4, paint, point.tip);
  }
  if (std::any_of(points.begin(), points.end(), [](const RooflinePoint& point) { return point.baseline_teraflops; })) {
    svg.dot(legend, 3.5, hollow);
    explain("the baseline");
  }
  svg.line({legend.x - 5, legend.y + 5}, {legend.x + 5, legend.y - 5}, kInk, 1.5);
  explain(fmt::format("{}: {:.4g} GB/s", bandwidth ? "DRAM's peak" : "best here", 1000 * slope));
  return svg.finish(kWidth, y.from + 48, "Roofline");
}

}  // namespace raddle::detail::cli
