#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

/// Logarithmic, from half the least value to twice the greatest.
struct Axis {
  double from;  // in pixels
  double to;
  double low = INFINITY;
  double high = 0;

  void include(double value) { std::tie(low, high) = std::pair(std::fmin(low, value / 2), std::fmax(high, value * 2)); }
  double operator()(double value) const { return std::lerp(from, to, std::log(value / low) / std::log(high / low)); }

  /// The powers of ten and, where there is room, twice and five times those.
  void for_each_tick(const auto& draw) const {
    for (int power = static_cast<int>(std::floor(std::log10(low))); std::pow(10, power) <= high; ++power) {
      for (const int digit : {1, 2, 5}) {
        const double value = digit * std::pow(10, power);
        if (value >= low && value <= high && (digit == 1 || high < 2e4 * low)) draw(value);
      }
    }
  }
};

}  // namespace

Xml roofline_chart(std::span<const RooflinePoint> points, double bandwidth) {
  constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#000000"};
  Axis x{64, 700};
  Axis y{460, 32};
  double slope = bandwidth / 1e12;
  for (const auto& [series, tip, intensity, rate, baseline] : points) {
    x.include(intensity);
    for (const double each : {rate, baseline}) y.include(each);
    if (bandwidth == 0) slope = std::max(slope, std::fmax(rate, baseline) / intensity);
  }
  const double fastest = y.high / 2;
  x.include(fastest / slope);

  Svg svg;
  svg.box({x.from, y.to, x.to - x.from, y.from - y.to}, {"none", kRule});
  x.for_each_tick([&](double value) {
    svg.line({x(value), y.from}, {x(value), y.to}, kRule, 0.5);
    svg.text({x(value), y.from + 14}, value, {"middle"});
  });
  y.for_each_tick([&](double value) {
    svg.line({x.from, y(value)}, {x.to, y(value)}, kRule, 0.5);
    svg.text({x.from - 6, y(value)}, value, {"end"});
  });
  svg.text({(x.from + x.to) / 2, y.from + 34}, "FLOPs a byte", {"middle", 12, kInk});
  svg.text({x.from, y.to - 16}, "TFLOP/s", {"middle", 12, kInk});
  const double foot = std::max(x.low, y.low / slope);
  svg.line({x(foot), y(foot * slope)}, {x(fastest / slope), y(fastest)}, kInk, 1.5);
  svg.line({x(fastest / slope), y(fastest)}, {x.to, y(fastest)}, kInk, 1.5);
  svg.text({x.to - 4, y(fastest) - 12}, fmt::format("fastest here: {:.4g} TFLOP/s", fastest), {"end", 11, kInk});

  Point legend{x.to + 24, y.to - 14};
  const auto explain = [&](std::string_view text) {
    svg.text({legend.x + 12, legend.y += 20}, text, {"start", 11, kInk});
    return legend;
  };
  const Paint hollow{"white", kFaintInk};
  Words known;  // the series past the last colour share it
  for (const auto& [series, tip, intensity, rate, baseline] : points) {
    if (baseline > 0) {
      svg.line({x(intensity), y(baseline)}, {x(intensity), y(rate)}, kFaintInk);
      svg.dot({x(intensity), y(baseline)}, 3.5, hollow, tip);
    }
    const auto place = static_cast<std::size_t>(std::ranges::find(known, series) - known.begin());
    const Paint paint{kColours[std::min(place, kColours.size() - 1)], "white", 0.5};
    svg.dot({x(intensity), y(rate)}, 4, paint, tip);
    if (place < known.size() || place == kColours.size()) continue;
    known.emplace_back(series);
    svg.dot(explain(series + (known.size() == kColours.size() ? " and any others" : "")), 4, paint);
  }
  if (std::ranges::any_of(points, [](auto& point) { return point.baseline_teraflops > 0; }))
    svg.dot(explain("the baseline"), 3.5, hollow);
  explain(fmt::format("{}: {:.4g} GB/s", bandwidth > 0 ? "DRAM's peak" : "best here", 1000 * slope));
  svg.line({legend.x - 5, legend.y + 5}, {legend.x + 5, legend.y - 5}, kInk, 1.5);
  return svg.finish(x.to + 220, y.from + 48, "Roofline");
}

}  // namespace raddle::detail::cli
