// The kernels that the planner chooses from.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "src/plan/normalise.hpp"

namespace raddle::detail {

/// The kernels for this product's types, orders and orientation that run on `gpu`.
std::vector<KernelConfig> catalogue(const Product& product, const Gpu& gpu);

/// The kernel that `pattern` spells out, as in "pingpong_64x192x64_2x1_s5_w4x1", which need not be in the catalogue,
/// nor be valid.
std::optional<KernelConfig> spelled_kernel(std::string_view pattern, const Product& product, const Gpu& gpu);

}  // namespace raddle::detail
