// The drawings of `layout`, `explain` and `bench`, each an SVG element. The first two throw UsageError if there is too
// much to draw.
#pragma once

#include "cli/pictures/svg.hpp"

namespace raddle::detail::cli {

/// A layout's or a swizzle's offsets, coloured by shared-memory bank, with the conflicts of a warp that reads down each
/// column or along each row. `element_bytes` is 1, 2, 4, 8 or 16.
Xml bank_picture(const layout::Value& value, int element_bytes);

/// A dense GEMM's tiles by wave with their K splits, then each cluster's work in order, by the kernel's own scheduler.
Xml wave_picture(const GemmLaunch& gemm, const Gpu& gpu, std::string_view title, std::string_view subtitle);

struct RooflinePoint {
  std::string series;
  std::string tip;
  double flops_a_byte = 0;
  double teraflops = 0;
  double baseline_teraflops = NAN;
};

/// `points` are not none, and their figures are positive. With a `bandwidth` (bytes a second) of 0, the sloping roof is
/// the best that they reach, as the flat one always is.
Xml roofline_chart(std::span<const RooflinePoint> points, double bandwidth);

}  // namespace raddle::detail::cli
