
#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "kernels/gemm/names.hpp"
#include "kernels/gemm_direct/host.hpp"
#include "kernels/gemm_sm80/host.hpp"
#include "kernels/gemm_sm90/host.hpp"
#include "kernels/gemm_vector/host.hpp"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/full_precision.hpp"
#include "src/ops/gemm/planner/tile_shapes.hpp"

namespace raddle::detail {
namespace {

using namespace shapes;

/// Past this, a fourth stage is worth more than room for the whole output.
constexpr std::int64_t kLongestShortK = 1536;

/// Any M on one weight needs at most this many kernels, reductions and repacks included.
constexpr std::size_t kMostKernels = 24;

/// Up to this N a weight is narrow, and up to this K it is short.
constexpr std::int64_t kLongestThinSide = 256;

std::int64_t weight_columns(const Gemm& gemm) { return (gemm.kernel.swap_ab ? gemm.a : gemm.b).matrix.rows; }

std::span<const StandardShape> standard_shapes(const Gemm& gemm) {
  const KernelConfig& kernel = gemm.kernel;
  if (kernel.epilogue.exponentiates()) return kShapesForExponentials;
  if (kernel.epilogue.gated()) return kShapesForGates;
  if (kernel.promotes) return kernel.has_block_scales() ? kShapesForBlockScales : kShapesForPromotion;
  if ((kernel.swap_ab ? kernel.b_major : kernel.a_major) != Major::k) return kShapesForGradients;
  if (weight_columns(gemm) <= kLongestThinSide) return kShapesForNarrowWeights;
  if (!kernel.epilogue.d_aligned) return kShapesForUnalignedOutput;
  if (gemm.a.matrix.columns <= kLongestThinSide) return kShapesForShortK;
  return kShapesForTokens;
}

/// The neighbours of the standard shapes, each of which is best for some GEMM.
std::vector<HopperShape> all_hopper_shapes(bool promotes) {
  std::vector<HopperShape> shapes;
  const auto clustered = [&](HopperShape shape) {
    for (const auto& [m, n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
      shape.cluster_m = m;
      shape.cluster_n = n;
      shapes.push_back(shape);
    }
  };
  const auto fixed_and_dynamic = [&](HopperShape shape, int least_n) {
    clustered(shape);
    clustered(with_dynamic_n(shape, least_n));
  };
  for (const int n : {64, 96, 144, 160, 224}) clustered({128, n});
  for (const int n : {128, 192, 256}) fixed_and_dynamic({128, n}, n - 56);
  if (promotes) clustered(shallow({128, 256}));
  if (promotes) {
    for (const int n : {16, 32, 48, 64, 96}) clustered(lone(n));
  }
  clustered({192, 96});
  for (const int n : {128, 192}) fixed_and_dynamic({192, n}, n - 56);
  fixed_and_dynamic({256, 128}, 72);
  fixed_and_dynamic({256, 144}, 88);
  for (const int n : {128, 144}) clustered(pingpong(128, n, 1, 1));
  clustered(with_dynamic_n(pingpong(128, 160, 1, 1), 104));
  clustered(pingpong(128, 192, 1, 1));
  clustered(deep(with_dynamic_n(pingpong(128, 192, 1, 1), 136)));
  for (const int n : {64, 96, 128, 192, 256}) clustered({64, n});
  for (const int n : {8, 16, 32, 64, 128}) shapes.push_back(half_sm(64, n));
  for (const int n : {16, 32}) shapes.push_back(half_sm(64, n, 256));
  shapes.push_back({.tile_m = 64, .tile_n = 32, .cluster_n = 2, .half_sm = true});
  for (const int n : {16, 32, 64}) shapes.push_back(half_sm(128, n));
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
/// With half the accumulators a thread: for int8 that is widened.
constexpr std::array<MultistageShape, 4> kWideningShapes{
    {{128, 128, 2, 4}, {64, 128, 1, 4}, {64, 64, 2, 2}, {16, 128, 1, 4}}};

KernelConfig config_for(Family family, const Gemm& gemm, const Gpu& gpu) {
  KernelConfig config = gemm.kernel;
  config.family = family;
  config.arch = gpu.arch;
  return config;
}

bool allows_dynamic_n(const KernelConfig& config) {
  return (config.b_major == Major::k && config.epilogue.d_column_major) || config.tokens_along_n();
}

int hopper_stages(const KernelConfig& config, int budget, Staging room) {
  const StoreConfig store{elementwise_config(config), config.row_blocks(), config.tile_n};
  const int subtile = store.subtile().bytes();
  const auto beside = [&](int staging) {
    return (budget - 16 - kSinkBytes - queue_bytes(config) - config.consumers() * staging) /
           (stage_bytes(config) + scale_stage_bytes(config) + 16);
  };
  const int beside_tile = beside(store.subtiles() * subtile);
  if (room == Staging::tile) return std::max(beside_tile, 3);
  if (room == Staging::laps) return std::clamp(beside_tile / 4 * 4, 4, 12);
  const int roomy = beside(room == Staging::subtile ? subtile : std::min(store.subtiles() * subtile, 16384));
  return std::min(roomy >= 4 ? roomy : std::min(4, beside(subtile)), 12);
}

KernelConfig hopper_tile(const HopperShape& shape, const Gemm& gemm, const Gpu& gpu) {
  KernelConfig config = config_for(shape.family, gemm, gpu);
  config.tile_m = shape.tile_m;
  config.tile_n = shape.tile_n;
  config.tile_k = shape.k_bytes / size_of(config.input);
  config.cluster_m = shape.cluster_m;
  config.cluster_n = shape.cluster_n;
  config.whole_tiles = shape.whole_tiles;
  const bool one_warpgroup =
      shape.family == Family::pingpong || shape.tile_m == 64 || (shape.half_sm && !config.decodes());
  config.warps_m = one_warpgroup ? 4 : shape.tile_m == 192 ? 12 : 8;
  config.warps_n = 1;
  if (shape.least_n != 0 && allows_dynamic_n(config)) {
    config.least_n = round_up(shape.least_n, config.input == DType::i8 ? 16 : 8);
  }
  const bool needs_less =
      shape.staging == Staging::tile && (gemm.a.matrix.columns > kLongestShortK || config.epilogue.gated());
  config.stages = hopper_stages(config, shape.half_sm ? kHopperSharedPerHalfSm : kHopperSharedPerBlock,
                                needs_less ? Staging::usual : shape.staging);
  return config;
}

/// K-blocks of 128 bytes where three such stages fit each block of an SM, and otherwise of 64.
KernelConfig multistage_tile(const MultistageShape& shape, const Gemm& gemm, const Gpu& gpu) {
  KernelConfig config = config_for(Family::multistage, gemm, gpu);
  config.tile_m = shape.tile_m;
  config.tile_n = shape.tile_n;
  config.warps_m = shape.warps_m;
  config.warps_n = shape.warps_n;
  const int budget = gpu.shared_bytes_per_sm / resources_of(config).blocks_per_sm - 1024;
  const int k_bytes = 3 * 128 * (shape.tile_m + shape.tile_n) <= budget ? 128 : 64;
  config.tile_k = k_bytes / size_of(config.input);
  config.stages = std::min(budget / stage_bytes(config), 4);
  return config;
}

void add_if_valid(std::vector<KernelConfig>& kernels, const KernelConfig& config, const Gemm& gemm, const Gpu& gpu) {
  if (broken_rule(config, gemm, gpu) != nullptr) return;
  if (std::find(kernels.begin(), kernels.end(), config) == kernels.end()) kernels.push_back(config);
}

/// Only in the orientation in which D is row-major: they store from their registers, which hold pairs along a row.
std::vector<KernelConfig> multistage_kernels(const Gemm& gemm, const Gpu& gpu) {
  std::vector<KernelConfig> kernels;
  if (gemm.kernel.epilogue.d_column_major) return kernels;
  for (const MultistageShape& shape : gemm.kernel.widens() ? kWideningShapes : kTensorCoreShapes) {
    add_if_valid(kernels, multistage_tile(shape, gemm, gpu), gemm, gpu);
  }
  return kernels;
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

bool takes_unaligned_shapes(const Gemm& gemm) {
  return standard_shapes(gemm).data() == kShapesForUnalignedOutput.data();
}

std::vector<KernelConfig> standard_kernels(const Gemm& gemm, const Gpu& gpu) {
  if (gemm.kernel.is_full_precision()) return full_precision_kernels(gemm, gpu, false);
  if (gpu.arch != 90 || gemm.kernel.widens()) return multistage_kernels(gemm, gpu);
  std::vector<KernelConfig> kernels;
  const std::span<const StandardShape> shapes = standard_shapes(gemm);
  const std::size_t helpers = !gemm.repacks.empty() || is_fp8(gemm.kernel.input) ? 4 : 2;
  for (const auto& [shape, orientation] : shapes.first(std::min(shapes.size(), kMostKernels - helpers))) {
    const bool swapped = orientation == Orientation::narrow ? weight_columns(gemm) > 2 * shape.tile_n
                                                            : orientation == Orientation::swapped;
    if (swapped == gemm.kernel.swap_ab) add_if_valid(kernels, hopper_tile(shape, gemm, gpu), gemm, gpu);
  }
  return kernels;
}

std::vector<KernelConfig> all_kernels(const Gemm& gemm, const Gpu& gpu) {
  if (gemm.kernel.is_full_precision()) return full_precision_kernels(gemm, gpu, true);
  std::vector<KernelConfig> kernels = standard_kernels(gemm, gpu);
  for (const HopperShape& shape : all_hopper_shapes(gemm.kernel.promotes))
    add_if_valid(kernels, hopper_tile(shape, gemm, gpu), gemm, gpu);
  for (const KernelConfig& kernel : multistage_kernels(gemm, gpu)) add_if_valid(kernels, kernel, gemm, gpu);
  return kernels;
}

std::vector<KernelConfig> grouped_kernels(const Gemm& gemm, const Gpu& gpu) {
  if (gemm.kernel.is_full_precision()) return full_precision_kernels(gemm, gpu, false);
  constexpr std::array kForRows{
      with_dynamic_n({128, 256, 2, 1}, 16),          with_dynamic_n(pingpong(128, 192, 2, 1), 16),
      with_dynamic_n({192, 192, 2, 1}, 16),          with_dynamic_n({128, 256, 1, 1}, 16),
      with_dynamic_n({128, 128, 1, 1}, 16),          with_dynamic_n({128, 64, 1, 1}, 16),
      with_dynamic_n({64, 32, 1, 1, false, 256}, 16)};
  constexpr std::array<HopperShape, 5> kForDepth{
      {{128, 256, 2, 1}, pingpong(128, 192, 2, 1), pingpong(128, 128, 2, 1), pingpong(128, 128, 1, 1), {64, 64}}};
  constexpr std::array kForPromotedRows{with_dynamic_n({128, 192, 2, 1}, 16), with_dynamic_n({128, 128, 1, 1}, 16),
                                        with_dynamic_n({128, 64, 1, 1}, 16),
                                        with_dynamic_n({64, 32, 1, 1, false, 256}, 16)};
  constexpr std::array<HopperShape, 4> kForTokensAlongM{
      {shallow({128, 256, 1, 2}), {128, 256}, {128, 192, 1, 2}, {128, 128, 1, 2}}};
  constexpr std::array<HopperShape, 4> kForPromotedDepth{{{128, 256, 2, 1}, {128, 192, 2, 1}, {128, 128}, {64, 64}}};
  // A consumer needs two blocks of rows for a gate. Gathered tokens cannot be multicast.
  constexpr std::array kForGates{with_dynamic_n(pingpong(128, 192, 2, 1), 16),
                                 with_dynamic_n(pingpong(128, 64, 1, 1), 16),
                                 with_dynamic_n(pingpong(128, 32, 1, 1), 16)};
  constexpr std::array kForGathers{with_dynamic_n({256, 128, 1, 1}, 16), with_dynamic_n(pingpong(128, 64, 1, 1), 16),
                                   with_dynamic_n(pingpong(128, 32, 1, 1), 16)};
  constexpr std::array<HopperShape, 1> kForLists{{{128, 128}}};
  std::span<const HopperShape> shapes = kForLists;
  if (gemm.kernel.grouped == Grouped::m_grouped) shapes = kForRows;
  if (gemm.kernel.grouped == Grouped::k_grouped) shapes = kForDepth;
  if (gemm.kernel.grouped == Grouped::m_grouped && gemm.kernel.promotes) shapes = kForPromotedRows;
  if (gemm.kernel.grouped == Grouped::k_grouped && gemm.kernel.promotes) shapes = kForPromotedDepth;
  if (gemm.kernel.epilogue.gated()) shapes = kForGates;
  if (gemm.kernel.gathers && gemm.kernel.grouped == Grouped::m_grouped) shapes = kForGathers;
  if (gemm.kernel.tokens_along_m()) shapes = kForTokensAlongM;

  std::vector<KernelConfig> kernels;
  for (const HopperShape& shape : shapes) add_if_valid(kernels, hopper_tile(shape, gemm, gpu), gemm, gpu);
  if (gemm.kernel.grouped == Grouped::k_grouped && gemm.kernel.epilogue.d_column_major) return kernels;
  for (const MultistageShape& shape : {MultistageShape{128, 128, 2, 2}, MultistageShape{64, 64, 2, 2}}) {
    add_if_valid(kernels, multistage_tile(shape, gemm, gpu), gemm, gpu);
  }
  return kernels;
}

std::vector<KernelConfig> decoding_kernels(const Gemm& gemm, const Gpu& gpu) {
  // Decoding takes a scheduler's time, so a tile has two or three consumers even for one token. Many tokens want many
  // rows, or a multicast: their bytes soon outweigh the weights'.
  constexpr auto kLong = [](int tile_m, int tile_n) { return HopperShape{tile_m, tile_n, 1, 1, false, 256}; };
  constexpr std::array kDense{half_sm(128, 8, 256),
                              half_sm(128, 16, 256),
                              kLong(192, 8),
                              kLong(192, 16),
                              kLong(256, 16),
                              kLong(128, 48),
                              kLong(128, 64),
                              kLong(192, 64),
                              kLong(192, 96),
                              kLong(128, 128),
                              HopperShape{192, 128},
                              with_dynamic_n({128, 192, 2, 1}, 136),
                              with_dynamic_n({128, 256, 2, 1}, 200),
                              HopperShape{128, 256, 2, 1}};
  constexpr std::array kGrouped{with_dynamic_n(kLong(128, 32), 8), with_dynamic_n(kLong(192, 32), 8),
                                with_dynamic_n(kLong(192, 64), 16), with_dynamic_n({256, 128}, 16),
                                with_dynamic_n({128, 256, 2, 1}, 16)};
  // A gate takes two blocks of rows, and a gather short k-blocks.
  constexpr std::array kFused{with_dynamic_n({256, 32}, 8), with_dynamic_n({256, 64}, 16),
                              with_dynamic_n({256, 128}, 16)};
  std::span<const HopperShape> shapes = kDense;
  if (gemm.groups) shapes = kGrouped;
  if (gemm.kernel.epilogue.gated() || gemm.kernel.gathers) shapes = kFused;
  std::vector<KernelConfig> kernels;
  for (const HopperShape& shape : shapes) add_if_valid(kernels, hopper_tile(shape, gemm, gpu), gemm, gpu);
  return kernels;
}

KernelConfig with_epilogue(KernelConfig kernel, const EpilogueConfig& epilogue) {
  kernel.epilogue = epilogue;
  if (!allows_dynamic_n(kernel)) kernel.least_n = 0;
  return kernel;
}

std::optional<KernelConfig> spelled_kernel(std::string_view pattern, const Gemm& gemm, const Gpu& gpu) {
  for (const Family family : {Family::cooperative, Family::pingpong, Family::multistage}) {
    const std::size_t found = pattern.find(name_of(family));
    if (found == std::string_view::npos) continue;
    std::string_view text = pattern.substr(found + name_of(family).size());
    KernelConfig config = config_for(family, gemm, gpu);
    if (!take(text, "_", config.tile_m) || !take(text, "x", config.tile_n)) continue;
    if (take(text, "to", config.least_n)) std::swap(config.least_n, config.tile_n);
    if (take(text, "x", config.tile_k) && take(text, "_", config.cluster_m) && take(text, "x", config.cluster_n) &&
        take(text, "_s", config.stages) && take(text, "_w", config.warps_m) && take(text, "x", config.warps_n)) {
      config.whole_tiles = text.starts_with("_whole");
      return config;
    }
  }
  return std::nullopt;
}

Resources resources_of(const KernelConfig& config) {
  if (config.family == Family::vector) return vector_resources(config);
  if (config.family == Family::direct) return direct_resources(config);
  return config.uses_wgmma() ? hopper_resources(config) : multistage_resources(config);
}

const Kernel& kernel_of(const KernelConfig& config) {
  if (config.family == Family::vector) return vector_kernel(config);
  if (config.family == Family::direct) return direct_kernel(config);
  return config.uses_wgmma() ? hopper_kernel(config) : multistage_kernel(config);
}

const char* broken_rule(const KernelConfig& config, const Gemm& gemm, const Gpu& gpu) {
  if (gemm.has_second_product && !takes_second_product(config)) return "only the Hopper kernel adds a second product";
  const auto in_range = [](int value, int low, int high) { return value >= low && value <= high; };
  if (!in_range(config.tile_m, 16, 512) || !in_range(config.tile_n, 8, 512) || !in_range(config.tile_k, 8, 256) ||
      !in_range(config.cluster_m, 1, kMaxClusterSize) || !in_range(config.cluster_n, 1, kMaxClusterSize) ||
      !in_range(config.warps_m, 1, 12) || !in_range(config.warps_n, 1, 8) || !in_range(config.stages, 2, 32)) {
    return "its tile, cluster, warps or stages are out of range";
  }
  if (config.bypasses_shared_memory() && (!config.multiplies_in_f64() || config.grouped != Grouped::none ||
                                          config.epilogue.gated() || config.epilogue.exponentiates())) {
    return "the vector and direct kernels sum a dense GEMM in f64, with a plain epilogue";
  }
  if (config.family == Family::vector) return broken_vector_rule(config, gemm);
  if (config.family == Family::direct) return nullptr;
  const int k_bytes = config.tile_k * size_of(config.input);
  if (k_bytes != 64 && k_bytes != 128 && k_bytes != 256) return "a step covers 64, 128 or 256 bytes of K";
  if (config.decodes() && !config.uses_wgmma()) return "only the Hopper kernel decodes packed weights";
  if (const char* rule = config.uses_wgmma() ? broken_hopper_rule(config, gpu) : broken_multistage_rule(config)) {
    return rule;
  }
  if (resources_of(config).shared_bytes > gpu.shared_bytes_per_block) return "the stages do not fit shared memory";
  return nullptr;
}

}  // namespace raddle::detail
