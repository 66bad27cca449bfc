// Which block computes which part of D, and when.
#pragma once

#include <string>
#include <string_view>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// An SVG of a dense GEMM launch: its tiles by wave with their K splits, then each cluster's work in order. It
/// walks the kernel's own scheduler. Throws UsageError if there is too much to draw.
std::string wave_picture(const GemmLaunch& gemm, const Gpu& gpu, std::string_view title, std::string_view subtitle);

}  // namespace raddle::detail::cli
