#include "src/ops/gemm/planner/full_precision.hpp"

#include <algorithm>
#include <span>

#include "kernels/gemm_sm90/config.cuh"
#include "src/ops/gemm/planner/catalogue.hpp"

namespace raddle::detail {
namespace {

/// The tensor cores truncate, which costs split f32 about one rounding error whatever K is. Under these extents, f32
/// arithmetic can do better than that: its sums are short, or a matrix-vector product adds them up as a tree.
constexpr std::int64_t kLeastSplitK = 8;
constexpr std::int64_t kLeastSplitSide = 17;
/// Adding up this many slices of K in f32 errs as much again.
constexpr int kMostSplitSlices = 33;

/// Of the scratch of an f32 GEMM, over the bytes of A and B.
constexpr double kMostF32Scratch = 1.5;

constexpr int kShortestK = 16;  // of a k-block
constexpr int kDirectSliceK = 8;

struct Tiling {
  Family family;
  int tile_m;
  int tile_n;
  int k_bytes;  // or as many as hold kShortestK
  int warps_m;
  int warps_n = 1;
  int stages = 0;  // 0 for as many as fit
  int cluster_m = 1;
  int least_n = 0;
  bool half_sm = false;
};

constexpr Tiling hopper(int tile_m, int tile_n, int k_bytes = 128, int cluster_m = 1, int least_n = 0) {
  return {Family::cooperative, tile_m,  tile_n,      k_bytes, std::min(tile_m / 16, 8), 1, 0,
          cluster_m,           least_n, tile_m == 64};
}
constexpr Tiling multistage(int tile_m, int tile_n, int k_bytes, int warps_m, int warps_n) {
  return {Family::multistage, tile_m, tile_n, k_bytes, warps_m, warps_n};
}
constexpr Tiling vector(int tile_m, int warps_n, int stages) {
  return {Family::vector, tile_m, 8, 0, 8, warps_n, stages};
}
constexpr Tiling direct(int tile_m, int tile_n, int warps, int stages) {
  return {Family::direct, tile_m, tile_n, 0, warps, 1, stages};
}

constexpr Tiling kSplit[]{hopper(128, 128), hopper(128, 96), hopper(128, 64), hopper(128, 32)};
constexpr Tiling kSplitInClusters[]{hopper(128, 128, 128, 2)};
constexpr Tiling kSplitForRows[]{hopper(128, 128, 128, 1, 16)};
constexpr Tiling kSplitForDepth[]{hopper(128, 128)};

/// In f64. The narrow ones serve both orientations.
constexpr Tiling kWide[]{hopper(256, 64, 0),
                         hopper(128, 128, 0),
                         hopper(128, 96, 0),
                         hopper(128, 64, 0),
                         hopper(128, 48, 256),
                         hopper(256, 32, 0),
                         {Family::pingpong, 64, 64, 128, 4},
                         {Family::pingpong, 64, 32, 128, 4}};
constexpr Tiling kNarrow[]{hopper(128, 32, 256), hopper(128, 16, 256), hopper(64, 32, 256), hopper(64, 16, 256),
                           hopper(64, 8, 256)};
/// For small matrices, whose blocks hide each other's latency.
constexpr Tiling kSmall[]{multistage(32, 32, 128, 2, 2)};
/// One warp for each tile of a large batch, or four where the tiles are too few to fill the GPU.
constexpr Tiling kDirect[]{direct(16, 8, 1, 2),  direct(16, 16, 1, 2), direct(32, 24, 1, 2),
                           direct(32, 32, 1, 2), direct(16, 8, 4, 4),  direct(16, 16, 4, 4)};
/// For what the Hopper kernel cannot take. The thin ones stream a large operand.
constexpr Tiling kWithoutTma[]{multistage(128, 128, 128, 4, 2), multistage(64, 64, 128, 2, 2),
                               multistage(64, 16, 256, 4, 1), multistage(16, 64, 256, 1, 4)};
constexpr Tiling kForGroups[]{multistage(128, 128, 128, 4, 2), multistage(64, 64, 128, 2, 2),
                              multistage(64, 16, 256, 4, 1)};
/// Without fast f64, a thread holds two sets of sums.
constexpr Tiling kCompensated[]{multistage(128, 64, 0, 2, 2), multistage(64, 64, 0, 2, 2), multistage(32, 32, 0, 2, 2),
                                multistage(64, 16, 0, 4, 1), multistage(16, 64, 0, 1, 4)};
constexpr Tiling kVectorsAlongK[]{vector(16, 1, 4), vector(16, 1, 8), vector(16, 2, 4), vector(16, 2, 8)};
constexpr Tiling kVectorsAcrossK[]{vector(16, 1, 8), vector(16, 2, 8),  vector(32, 1, 8),
                                   vector(32, 2, 8), vector(32, 2, 16), vector(64, 2, 8)};

/// Past four, as many as leave room for all of the output, so that no consumer waits for a store.
int stages_beside_output(KernelConfig config, bool half_sm) {
  for (config.stages = 10; config.stages > 4; --config.stages) {
    const HopperConfig parts = hopper_config(config);
    if (parts.store.subtiles_per_stage == parts.store.subtiles() && (!half_sm || parts.blocks_per_sm == 2)) break;
  }
  return config.stages;
}

KernelConfig tiled(KernelConfig config, const Tiling& tiling, const Gpu& gpu) {
  constexpr int kMostStages = 5;
  config.family = tiling.family;
  config.tile_m = tiling.tile_m;
  config.tile_n = tiling.tile_n;
  config.tile_k = std::max(tiling.k_bytes / size_of(config.input), kShortestK);
  config.cluster_m = tiling.cluster_m;
  config.least_n = tiling.least_n;
  config.warps_m = tiling.warps_m;
  config.warps_n = tiling.warps_n;
  config.stages = tiling.stages;
  config.whole_tiles = config.bypasses_shared_memory();
  if (config.family == Family::direct) config.tile_k = kDirectSliceK * config.stages * config.warps_m;
  if (config.uses_wgmma()) config.stages = stages_beside_output(config, tiling.half_sm);
  if (config.family != Family::multistage) return config;
  const int budget = gpu.shared_bytes_per_sm / resources_of(config).blocks_per_sm - 1024;
  if (config.tile_k > kShortestK && 3 * stage_bytes(config) > budget) config.tile_k /= 2;
  config.stages = std::clamp(budget / stage_bytes(config), 2, kMostStages);
  return config;
}

}  // namespace

void add_full_precision_forms(const Problem& problem, std::vector<Gemm>& forms) {
  if (!problem.is_full_precision() || problem.a.empty() || problem.b.empty()) return;
  for (std::size_t index = 0, count = forms.size(); index < count; ++index) {
    Gemm in_place = normalise(problem, forms[index].kernel.swap_ab, InputForm::unaligned);
    if (in_place.repacks.size() < forms[index].repacks.size()) forms.push_back(std::move(in_place));
  }
  if (problem.a.dtype != DType::f32 || problem.grouped() == Grouped::pointer_array || problem.is_fused() ||
      problem.gathers || problem.has_second_product)
    return;
  for (const bool swap : {false, true}) forms.push_back(normalise(problem, swap, InputForm::split));
}

std::vector<KernelConfig> full_precision_kernels(const Gemm& gemm, const Gpu& gpu, bool all) {
  KernelConfig base = gemm.kernel;
  base.arch = gpu.arch;
  std::vector<KernelConfig> kernels;
  const auto offer_if = [&](bool wanted, std::span<const Tiling> tilings) {
    for (const Tiling& tiling : tilings.first(wanted ? tilings.size() : 0)) {
      const KernelConfig config = tiled(base, tiling, gpu);
      if (broken_rule(config, gemm, gpu) == nullptr) kernels.push_back(config);
    }
  };
  const bool dense = base.grouped == Grouped::none;
  // The multistage kernel stores from its registers, which hold pairs along a row.
  const bool along_rows = !base.epilogue.d_column_major || base.grouped == Grouped::m_grouped;
  if (base.splits_f32()) {
    offer_if(dense, kSplit);
    offer_if(dense && all, kSplitInClusters);
    offer_if(base.grouped == Grouped::m_grouped, kSplitForRows);
    offer_if(base.grouped == Grouped::k_grouped, kSplitForDepth);
  } else if (base.multiplies_in_f64()) {
    const bool has_tma = gpu.arch == 90 && !base.unaligned;
    offer_if(dense && has_tma && along_rows, kWide);
    offer_if(dense && has_tma, kNarrow);
    offer_if(dense && along_rows, kSmall);
    offer_if(dense && along_rows && gemm.repacks.empty(), kDirect);
    offer_if(dense && (all || !has_tma) && along_rows, kWithoutTma);
    offer_if(!dense && along_rows, kForGroups);
    offer_if(dense && base.a_major == Major::k, kVectorsAlongK);
    offer_if(dense && base.a_major == Major::mn, kVectorsAcrossK);
  } else {
    offer_if(along_rows, kCompensated);
  }
  return kernels;
}

const char* broken_precision_rule(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid,
                                  const LaunchSchedule& scheduled, const Preferences& preferences) {
  const bool splits = kernel.splits_f32();
  if (preferences.batch_invariant && (splits || kernel.bypasses_shared_memory())) {
    return "batch_invariant sums f32 and f64 on the f64 tensor cores, in one order for every M";
  }
  if (!kernel.is_exact_f32() || !preferences.kernel.empty()) return nullptr;
  if (splits && (grid.k < kLeastSplitK || std::min(grid.m, grid.n) < kLeastSplitSide)) {
    return "split f32 is too inaccurate for so small a product";
  }
  if (preferences.schedule.split > Split::none || preferences.schedule.slices > 1) return nullptr;
  if (splits && scheduled.tiles.shares > kMostSplitSlices * scheduled.tiles.shared_tiles) {
    return "split f32 adds its slices in f32, which so many would make inaccurate";
  }

  std::int64_t scratch = scheduled.counter_bytes + scheduled.partial_bytes;
  if (!kernel.uses_wgmma() && scratch == 0) return nullptr;
  for (const Repack& repack : gemm.repacks) scratch += repack.bytes();
  const auto bytes = [](const Matrix& matrix) {
    return real(matrix.rows) * real(matrix.columns) * real(matrix.batch_stride == 0 ? 1 : matrix.batch) *
           size_of(DType::f32);
  };
  const double operands =
      bytes((splits ? gemm.unsplit_a : gemm.a).matrix) + bytes((splits ? gemm.unsplit_b : gemm.b).matrix);
  return real(scratch) > kMostF32Scratch * operands ? "f32 takes scratch of at most 1.5 times its operands" : nullptr;
}

}  // namespace raddle::detail
