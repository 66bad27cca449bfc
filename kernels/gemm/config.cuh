// KernelConfig: everything that is fixed when a GEMM kernel is compiled. Its name and source text derive from it.
#pragma once

#include "kernels/lib/epilogue/config.cuh"
#include "kernels/lib/tile/shape.cuh"

namespace raddle::detail {

struct KernelConfig : MainloopConfig {
  EpilogueConfig epilogue{};

  /// Whether blocks may share a tile's K. Exponentials come before a reduction, and a gate that quantises has no
  /// registers for one.
  [[nodiscard]] constexpr bool can_split() const {
    return grouped == Grouped::none && !whole_tiles && !epilogue.exponentiates() && !epilogue.quantizes_gate();
  }

  friend constexpr bool operator==(const KernelConfig&, const KernelConfig&) = default;
};

/// The one that comes through the buffer in which a WGMMA kernel stages D: the first that is laid out as D is. Only
/// 16-bit elements do. Pairs of wider ones fill their sectors, and wider results would free no registers.
constexpr int staged_residual(const KernelConfig& config) {
  const EpilogueConfig& epilogue = config.epilogue;
  const auto fits = [](DType type) { return size_of(type) == 2; };
  if (!config.uses_wgmma() || !epilogue.d_aligned || !fits(epilogue.d_type)) return kNoResidual;
  if (epilogue.has_c && epilogue.c_aligned && fits(epilogue.c_type)) return kResidualC;
  for (int index = 0; index < kMostExtras; ++index) {
    const ExtraConfig extra = epilogue.extras[index];
    if (extra.kind == ExtraConfig::Kind::aligned_matrix && fits(extra.type)) return index;
  }
  return kNoResidual;
}

constexpr ElementwiseConfig elementwise_config(const KernelConfig& config) {
  return {config.epilogue,         config.total_type(),
          config.grouped,          config.dynamic_n() || config.tokens_along_n(),
          config.tokens_along_m(), staged_residual(config)};
}

template <const KernelConfig& Config>
inline constexpr ElementwiseConfig kElementwiseOf = elementwise_config(Config);

/// Of a tile's partial sums.
constexpr int partial_bytes(const MainloopConfig& config) {
  return config.tile_m * config.tile_n * size_of(config.total_type());
}

/// Whether a kernel has the code to add up a split in its cluster. That is for few and small tiles. Large ones that
/// share a multicast would need clusters of 4 or more, and compile much sooner without it.
constexpr bool reduces_in_cluster(const TileConfig& config) {
  return config.arch >= 90 && config.grouped == Grouped::none &&
         !(config.cluster_size() > 1 && config.tile_m * config.tile_n > 128 * 128);
}

/// The groups of warps that add up their parts of a split tile independently: see SerialReduction.
constexpr int reduction_teams(const TileConfig& config) { return config.uses_wgmma() ? config.warps_m / 4 : 1; }

}  // namespace raddle::detail
