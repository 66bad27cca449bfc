#include "src/plan/catalogue.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "kernels/geometry.cuh"
#include "src/plan/names.hpp"
#include "src/plan/resources.hpp"

namespace raddle::detail {
namespace {

/// A Hopper kernel, whatever its types. It gets as many stages as fit.
struct HopperShape {
  int tile_m = 0;
  int tile_n = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  bool half_sm = false;  // leaves room for a block of the next launch
  int k_bytes = 128;
  Family family = Family::cooperative;
};

std::vector<HopperShape> hopper_shapes() {
  std::vector<HopperShape> shapes;
  const auto clustered = [&](HopperShape shape) {
    for (const auto& [m, n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
      shape.cluster_m = m;
      shape.cluster_n = n;
      shapes.push_back(shape);
    }
  };
  for (const int n : {64, 96, 128, 144, 160, 176, 192, 208, 224, 256}) clustered({128, n});
  for (const int n : {96, 128, 144, 160, 192}) clustered({192, n});
  for (const int n : {64, 96, 128, 144, 160}) clustered({256, n});
  for (const int n : {128, 192}) clustered({.tile_m = 128, .tile_n = n, .family = Family::pingpong});
  for (const int n : {128, 256}) clustered({.tile_m = 64, .tile_n = n, .family = Family::pingpong});
  for (const int n : {8, 16, 32, 64, 128}) {
    shapes.push_back({.tile_m = 64, .tile_n = n, .half_sm = true});
    shapes.push_back({.tile_m = 64, .tile_n = n, .k_bytes = 256});
    if (n <= 32) shapes.push_back({.tile_m = 64, .tile_n = n, .half_sm = true, .k_bytes = 256});
  }
  for (const int n : {64, 128}) shapes.push_back({.tile_m = 64, .tile_n = n, .cluster_m = 2, .half_sm = true});
  for (const int n : {16, 32, 64}) shapes.push_back({.tile_m = 128, .tile_n = n, .half_sm = true});
  shapes.push_back({128, 256, 2, 2});
  return shapes;
}

struct MultistageShape {
  int tile_m;
  int tile_n;
  int warps_m;
  int warps_n;
};

constexpr std::array<MultistageShape, 4> kTensorCoreShapes{
    {{128, 256, 2, 4}, {128, 128, 2, 2}, {64, 64, 2, 2}, {16, 128, 1, 4}}};
constexpr std::array<MultistageShape, 4> kExactShapes{
    {{128, 128, 2, 4}, {64, 128, 1, 4}, {64, 64, 2, 2}, {16, 128, 1, 4}}};

KernelConfig config_for(Family family, const Product& product, const Gpu& gpu) {
  return {.family = family,
          .arch = gpu.arch,
          .input = product.input(),
          .tf32 = product.tf32,
          .swap_ab = product.swapped,
          .a_major = product.a.major,
          .b_major = product.b.major,
          .epilogue = product.epilogue};
}

/// Each consumer gets 16 KB for its output, unless that would leave fewer than four stages.
int hopper_stages(KernelConfig config, int budget) {
  config.stages = 2;
  const HopperGeometry geometry = hopper_geometry(config);
  const auto beside = [&](int staging) {
    return (budget - 16 - geometry.consumers * staging) / (stage_bytes(config) + 16);
  };
  const int roomy = beside(std::min(geometry.pieces * geometry.piece.bytes(), 16384));
  return std::min(roomy >= 4 ? roomy : std::min(4, beside(geometry.piece.bytes())), 12);
}

KernelConfig hopper_config(const HopperShape& shape, const Product& product, const Gpu& gpu) {
  KernelConfig config = config_for(shape.family, product, gpu);
  config.tile_m = shape.tile_m;
  config.tile_n = shape.tile_n;
  config.tile_k = shape.k_bytes / size_of(config.input);
  config.cluster_m = shape.cluster_m;
  config.cluster_n = shape.cluster_n;
  const bool one_warpgroup = shape.family == Family::pingpong || shape.tile_m == 64 || shape.half_sm;
  config.warps_m = one_warpgroup ? 4 : shape.tile_m == 192 ? 12 : 8;
  config.warps_n = 1;
  config.stages = hopper_stages(config, shape.half_sm ? kHopperSharedPerHalfSm : kHopperSharedPerBlock);
  return config;
}

/// Steps of 128 bytes where three such stages fit each block of an SM, and otherwise of 64.
KernelConfig multistage_config(const MultistageShape& shape, bool exact, const Product& product, const Gpu& gpu) {
  KernelConfig config = config_for(Family::multistage, product, gpu);
  config.tile_m = shape.tile_m;
  config.tile_n = shape.tile_n;
  config.warps_m = shape.warps_m;
  config.warps_n = shape.warps_n;
  const int budget = gpu.shared_bytes_per_sm / resources_of(config).blocks_per_sm - 1024;
  const int k_bytes = !exact && 3 * 128 * (shape.tile_m + shape.tile_n) <= budget ? 128 : 64;
  config.tile_k = k_bytes / size_of(config.input);
  config.stages = std::min(budget / stage_bytes(config), 4);
  return config;
}

/// Takes `prefix` and then a number off the front of `text`.
bool take(std::string_view& text, std::string_view prefix, int& number) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return error == std::errc{};
}

}  // namespace

std::vector<KernelConfig> catalogue(const Product& product, const Gpu& gpu) {
  std::vector<KernelConfig> kernels;
  const auto offer = [&](const KernelConfig& config) {
    if (broken_rule(config, gpu) == nullptr) kernels.push_back(config);
  };
  for (const HopperShape& shape : hopper_shapes()) offer(hopper_config(shape, product, gpu));
  // The multistage kernel stores from its registers, which hold pairs along a row.
  if (!product.epilogue.d_column_major) {
    const bool exact = product.input() == DType::f32 && !product.tf32;
    for (const MultistageShape& shape : exact ? kExactShapes : kTensorCoreShapes) {
      offer(multistage_config(shape, exact, product, gpu));
    }
  }
  return kernels;
}

std::optional<KernelConfig> spelled_kernel(std::string_view pattern, const Product& product, const Gpu& gpu) {
  for (const Family family : {Family::cooperative, Family::pingpong, Family::multistage}) {
    const std::size_t found = pattern.find(name_of(family));
    if (found == std::string_view::npos) continue;
    std::string_view text = pattern.substr(found + name_of(family).size());
    KernelConfig config = config_for(family, product, gpu);
    if (take(text, "_", config.tile_m) && take(text, "x", config.tile_n) && take(text, "x", config.tile_k) &&
        take(text, "_", config.cluster_m) && take(text, "x", config.cluster_n) && take(text, "_s", config.stages) &&
        take(text, "_w", config.warps_m) && take(text, "x", config.warps_n)) {
      return config;
    }
  }
  return std::nullopt;
}

}  // namespace raddle::detail
