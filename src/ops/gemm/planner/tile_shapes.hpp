// The shapes of the Hopper kernels that the planner chooses from unasked, for each kind of dense GEMM.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/lib/tile/config.cuh"

namespace raddle::detail::shapes {

/// The room for a consumer's output, which it takes from the stages.
enum class Staging {
  subtile,  // for one more stage
  usual,    // 16 KB, unless that would leave fewer than four stages
  tile,     // where K is short, so that a consumer never waits for a store
  laps,     // likewise, beside a multiple of four stages, in which a short K's operand can stay
};

/// A Hopper kernel, whatever its types. It gets as many stages as fit.
struct HopperShape {
  int tile_m = 0;
  int tile_n = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  bool half_sm = false;  // leaves room for a block of the next launch
  int k_bytes = 128;
  Family family = Family::cooperative;
  int least_n = 0;  // where the orders allow a dynamic-N tile
  Staging staging = Staging::usual;
  bool whole_tiles = false;
};

enum class Orientation { as_given, swapped, narrow };  // narrow puts the tile's N along M, unless N itself is small

struct StandardShape {
  HopperShape shape;
  Orientation orientation;
};

constexpr HopperShape half_sm(int tile_m, int tile_n, int k_bytes = 128) {
  return {tile_m, tile_n, 1, 1, true, k_bytes};
}
constexpr HopperShape pingpong(int tile_m, int tile_n, int cluster_m, int cluster_n) {
  return {tile_m, tile_n, cluster_m, cluster_n, false, 128, Family::pingpong};
}

/// One consumer, whose long k-blocks let it promote ahead, and let the producer keep up with so small a tile.
constexpr HopperShape lone(int tile_n) { return {.tile_m = 64, .tile_n = tile_n, .k_bytes = 256}; }

constexpr HopperShape with_dynamic_n(HopperShape shape, int least_n) {
  shape.least_n = least_n;
  return shape;
}

constexpr HopperShape deep(HopperShape shape) {
  shape.staging = Staging::subtile;
  return shape;
}

constexpr HopperShape shallow(HopperShape shape) {
  shape.staging = Staging::tile;
  return shape;
}

/// From `tile_n` down to the last width that still comes in steps of 8.
constexpr HopperShape dynamic(HopperShape shape) { return with_dynamic_n(shape, std::max(shape.tile_n - 56, 8)); }

constexpr HopperShape whole(HopperShape shape) {
  shape.whole_tiles = true;
  return shape;
}

/// For many tiles that are soon done: one consumer stores while the other multiplies.
constexpr HopperShape thin(int tile_m, int tile_n, int k_bytes = 128, int cluster_m = 1) {
  return {tile_m, tile_n, cluster_m, 1, false, k_bytes, Family::pingpong, 0, Staging::laps, true};
}

/// For a row-major A, whose M follows the tokens. Between them their tiles fit most waves closely. The last make way
/// for repacks.
inline constexpr std::array<StandardShape, 22> kShapesForTokens{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {dynamic({128, 256, 2, 1}), Orientation::swapped},
    {whole(dynamic({128, 256})), Orientation::swapped},
    {deep(dynamic(pingpong(128, 192, 2, 1))), Orientation::swapped},
    {dynamic(pingpong(128, 160, 2, 1)), Orientation::swapped},
    {dynamic({128, 192}), Orientation::swapped},
    {whole(dynamic({128, 160})), Orientation::swapped},
    {whole(dynamic({128, 128})), Orientation::swapped},
    {dynamic({128, 96}), Orientation::swapped},
    {whole(dynamic({192, 128})), Orientation::swapped},
    {whole(dynamic({192, 96})), Orientation::swapped},
    {whole(dynamic({64, 128})), Orientation::swapped},
    {whole(dynamic({64, 96})), Orientation::swapped},
    {whole(dynamic(lone(64))), Orientation::swapped},
    {whole(dynamic(lone(32))), Orientation::swapped},
    {{64, 64}, Orientation::swapped},
    {half_sm(64, 32), Orientation::swapped},
    {half_sm(64, 16, 256), Orientation::swapped},
    {whole({64, 128}), Orientation::as_given},
    {whole(pingpong(128, 128, 2, 1)), Orientation::as_given},
    {whole(dynamic({64, 192})), Orientation::swapped},
    {dynamic({128, 128, 2, 1}), Orientation::swapped},
}};

/// Likewise where the threads store D, since its rows are not aligned for TMA.
inline constexpr std::array<StandardShape, 22> kShapesForUnalignedOutput{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {with_dynamic_n({128, 256, 2, 1}, 200), Orientation::swapped},
    {with_dynamic_n({192, 192, 1, 2}, 136), Orientation::swapped},
    {with_dynamic_n({192, 128, 1, 1}, 72), Orientation::swapped},
    {with_dynamic_n({128, 128, 1, 1}, 72), Orientation::swapped},
    {deep(with_dynamic_n(pingpong(128, 192, 2, 1), 136)), Orientation::swapped},
    {pingpong(128, 192, 2, 1), Orientation::as_given},
    {pingpong(128, 144, 2, 1), Orientation::swapped},
    {pingpong(128, 128, 2, 1), Orientation::as_given},
    {{192, 96, 1, 2}, Orientation::swapped},
    {{128, 160, 2, 1}, Orientation::as_given},
    {{128, 128, 1, 2}, Orientation::swapped},
    {{128, 96, 2, 1}, Orientation::as_given},
    {{128, 96, 1, 2}, Orientation::swapped},
    {{64, 128, 1, 2}, Orientation::as_given},
    {{64, 128, 1, 2}, Orientation::swapped},
    {{64, 64, 1, 2}, Orientation::swapped},
    {half_sm(64, 64), Orientation::swapped},
    {half_sm(64, 32), Orientation::narrow},
    {half_sm(64, 16, 256), Orientation::narrow},
    {{64, 96, 1, 1}, Orientation::as_given},
    {{128, 160, 2, 1}, Orientation::swapped},
}};

/// Likewise where N is at most 256, so that A streams past a weight of a few tiles.
inline constexpr std::array<StandardShape, 22> kShapesForNarrowWeights{{
    {thin(256, 16), Orientation::as_given},
    {thin(256, 32), Orientation::as_given},
    {thin(256, 64), Orientation::as_given},
    {thin(128, 64), Orientation::as_given},
    {thin(128, 128), Orientation::as_given},
    {thin(64, 64), Orientation::as_given},
    {thin(64, 128), Orientation::as_given},
    {half_sm(64, 16, 256), Orientation::as_given},
    {{64, 32}, Orientation::as_given},
    {{64, 64}, Orientation::as_given},
    {whole(lone(32)), Orientation::as_given},
    {whole({64, 128}), Orientation::as_given},
    {{128, 128}, Orientation::as_given},
    {{128, 256, 2, 1}, Orientation::as_given},
    {half_sm(64, 16, 256), Orientation::swapped},
    {{64, 64}, Orientation::swapped},
    {whole(dynamic(lone(64))), Orientation::swapped},
    {whole(dynamic({64, 128})), Orientation::swapped},
    {whole(dynamic({128, 128})), Orientation::swapped},
    {deep(dynamic(pingpong(128, 192, 2, 1))), Orientation::swapped},
    {thin(64, 128, 128, 2), Orientation::as_given},
    {thin(128, 16), Orientation::as_given},
}};

/// Likewise where K is at most 256, so that the time goes into storing D.
inline constexpr std::array<StandardShape, 18> kShapesForShortK{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {whole(shallow({256, 128})), Orientation::as_given},
    {thin(128, 128, 128, 2), Orientation::as_given},
    {thin(128, 128), Orientation::as_given},
    {thin(128, 128, 64), Orientation::as_given},
    {thin(128, 64), Orientation::as_given},
    {thin(64, 128), Orientation::as_given},
    {whole({64, 128}), Orientation::as_given},
    {whole({64, 256}), Orientation::as_given},
    {{128, 128}, Orientation::as_given},
    {whole(dynamic({128, 256})), Orientation::swapped},
    {deep(dynamic(pingpong(128, 192, 2, 1))), Orientation::swapped},
    {whole(dynamic({128, 128})), Orientation::swapped},
    {whole(dynamic({64, 192})), Orientation::swapped},
    {whole(dynamic({64, 128})), Orientation::swapped},
    {whole(dynamic(lone(64))), Orientation::swapped},
    {thin(64, 128), Orientation::swapped},
    {half_sm(64, 32), Orientation::swapped},
}};

/// For a column-major A, as in a weight gradient. TMA reads such an operand best in tiles of whole 128-byte lines.
inline constexpr std::array<StandardShape, 20> kShapesForGradients{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {{128, 256, 2, 1}, Orientation::swapped},
    {{192, 192, 1, 2}, Orientation::swapped},
    {{192, 128}, Orientation::as_given},
    {whole({192, 128}), Orientation::swapped},
    {whole({192, 96}), Orientation::as_given},
    {whole({128, 160, 2, 1}), Orientation::swapped},
    {whole({128, 160, 2, 1}), Orientation::as_given},
    {{128, 128}, Orientation::as_given},
    {pingpong(128, 128, 2, 1), Orientation::as_given},
    {whole({64, 192}), Orientation::as_given},
    {whole({64, 128}), Orientation::as_given},
    {whole(lone(64)), Orientation::as_given},
    {{64, 64, 1, 2}, Orientation::as_given},
    {{256, 32, 2, 1}, Orientation::as_given},
    {thin(128, 64), Orientation::as_given},
    {thin(64, 128), Orientation::as_given},
    {half_sm(64, 32), Orientation::narrow},
    {whole({64, 128, 1, 2}), Orientation::as_given},
    {thin(64, 64), Orientation::as_given},
}};

/// For accurate fp8, whose consumers need registers for a second set of sums, and each other to keep the tensor cores
/// busy.
inline constexpr std::array<StandardShape, 20> kShapesForPromotion{{
    {shallow({128, 256, 2, 1}), Orientation::as_given},
    {{192, 128, 1, 2}, Orientation::as_given},
    {with_dynamic_n({192, 128, 1, 2}, 72), Orientation::swapped},
    {with_dynamic_n({256, 128, 1, 2}, 72), Orientation::swapped},
    {{128, 192, 2, 1}, Orientation::as_given},
    {with_dynamic_n({128, 192, 2, 1}, 136), Orientation::swapped},
    {with_dynamic_n({128, 128, 1, 1}, 72), Orientation::swapped},
    {{192, 192, 1, 2}, Orientation::as_given},
    {{192, 96, 1, 2}, Orientation::swapped},
    {{128, 256, 1, 2}, Orientation::as_given},
    {{128, 160}, Orientation::as_given},
    {{128, 96}, Orientation::as_given},
    {{128, 96}, Orientation::swapped},
    {{128, 64}, Orientation::swapped},
    {lone(96), Orientation::swapped},
    {lone(64), Orientation::swapped},
    {lone(32), Orientation::swapped},
    {lone(32), Orientation::as_given},
    {lone(16), Orientation::narrow},
    {half_sm(64, 16, 256), Orientation::narrow},
}};

/// Likewise under block scales. A scale for each token costs the least along M, so few of these are swapped.
inline constexpr std::array<StandardShape, 20> kShapesForBlockScales{{
    {shallow({128, 256, 2, 1}), Orientation::as_given},
    {{128, 256, 1, 2}, Orientation::as_given},
    {{192, 128, 1, 2}, Orientation::as_given},
    {{192, 96, 1, 2}, Orientation::as_given},
    {{128, 192, 2, 1}, Orientation::as_given},
    {with_dynamic_n({128, 192, 2, 1}, 136), Orientation::swapped},
    {with_dynamic_n({128, 128, 1, 1}, 72), Orientation::swapped},
    {{128, 160, 1, 2}, Orientation::as_given},
    {{128, 128}, Orientation::as_given},
    {{128, 96}, Orientation::as_given},
    {{128, 64}, Orientation::as_given},
    {{64, 128}, Orientation::as_given},
    {{64, 96}, Orientation::as_given},
    {{64, 96, 2, 1}, Orientation::as_given},
    {{64, 64}, Orientation::as_given},
    {{64, 64, 2, 1}, Orientation::as_given},
    {lone(32), Orientation::as_given},
    {lone(16), Orientation::as_given},
    {half_sm(64, 32, 256), Orientation::narrow},
    {half_sm(64, 16, 256), Orientation::narrow},
}};

/// Under a dense gate. The first is for block scales. In the others, a consumer has two blocks of rows.
inline constexpr std::array<StandardShape, 7> kShapesForGates{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {pingpong(128, 192, 2, 1), Orientation::swapped},
    {pingpong(128, 128, 2, 1), Orientation::swapped},
    {with_dynamic_n({256, 128, 1, 2}, 72), Orientation::swapped},
    {pingpong(128, 64, 1, 1), Orientation::swapped},
    {half_sm(128, 64), Orientation::swapped},
    {half_sm(128, 32), Orientation::swapped},
}};

inline constexpr std::array<StandardShape, 4> kShapesForExponentials{{
    {{128, 256, 2, 1}, Orientation::as_given},
    {deep(pingpong(128, 192, 2, 1)), Orientation::as_given},
    {pingpong(128, 128, 2, 1), Orientation::as_given},
    {{64, 128, 1, 2}, Orientation::as_given},
}};

}  // namespace raddle::detail::shapes
