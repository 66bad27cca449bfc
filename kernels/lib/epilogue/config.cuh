// What is fixed of an epilogue when it is compiled.
#pragma once

#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

enum class Bias : u8 { none, per_column, per_row };

/// Of fp8 operands. The epilogue applies scales that are the same all along K, and the mainloop those of blocks.
enum class Scaling : u8 { none, tensor, row, block };

/// How a value that a user's expression names is read.
struct ExtraConfig {
  enum class Kind : u8 { none, number, scalar, per_row, per_column, matrix, aligned_matrix };

  Kind kind = Kind::none;
  DType type = DType::f32;

  friend constexpr bool operator==(const ExtraConfig&, const ExtraConfig&) = default;
};

inline constexpr int kMostExtras = 6;

/// The most products of int8 values whose sum always fits an int32.
inline constexpr int kLongestInt32Sum = 0x7fffffff / (128 * 128);

/// A gated activation in place of a plain store of D.
struct GateConfig {
  enum class Role : u8 {
    none,
    forward,   // D is the gate and the up projection
    gradient,  // D is the gradient of what they give
  };

  Role role = Role::none;
  Gate kind = Gate::swiglu;
  bool interleaved = false;

  /// Whether a tile's features come from both halves of D's in turn, so that each gate meets its partner.
  [[nodiscard]] constexpr bool pairs_halves() const { return role == Role::forward && !interleaved; }

  friend constexpr bool operator==(const GateConfig&, const GateConfig&) = default;
};

/// How many come from one half at a time, where the weights are this operand: a WGMMA's rows, or a block of scales.
constexpr int gate_run(Side side) { return side == Side::a ? kWgmmaRows : kScaleBlock; }

/// Where row or column `index` of the tiles lies among the `count` of the weights, D and the bias.
constexpr u32 source_feature(const GateConfig& gate, Side side, u32 index, u32 count) {
  const auto run = static_cast<u32>(gate_run(side));
  return gate.pairs_halves() ? index / run % 2 * (count / 2) + index / (2 * run) * run + index % run : index;
}

/// What a GEMM stores in place of a softmax's logits: see ExponentialTile.
enum class Exponentials : u8 { none, plain, capped };

struct EpilogueConfig {
  DType d_type = DType::f32;
  bool d_column_major = false;
  bool d_aligned = false;  // unit stride; the base, the other strides and a line's length are multiples of 16 bytes
  bool has_c = false;
  DType c_type = DType::f32;
  bool c_aligned = false;  // in D's order, with lines of even length that start on multiples of 16 bytes
  Bias bias = Bias::none;
  DType bias_type = DType::f32;
  Activation activation = Activation::none;
  Scaling scaling = Scaling::none;
  bool amax = false;
  ExtraConfig extras[kMostExtras]{};
  GateConfig gate{};
  Exponentials exponentials = Exponentials::none;
  u64 expression = 0;  // a user's, by its number among the known ones

  [[nodiscard]] constexpr bool gated() const { return gate.role != GateConfig::Role::none; }
  /// Under a gate, a token's features are neighbours in memory. If they run along N, the gate quantises its result.
  [[nodiscard]] constexpr Side feature_side() const { return d_column_major ? Side::a : Side::b; }
  [[nodiscard]] constexpr bool quantizes_gate() const { return gated() && feature_side() == Side::b; }
  /// Where row or column `index` of the tiles lies among the `count` of D.
  [[nodiscard]] constexpr u32 source_of(Side side, u32 index, u32 count) const {
    return side == feature_side() ? source_feature(gate, side, index, count) : index;
  }
  [[nodiscard]] constexpr bool exponentiates() const { return exponentials != Exponentials::none; }
  /// Whether an element may take many instructions.
  [[nodiscard]] constexpr bool is_costly() const { return activation > Activation::relu || expression != 0; }

  [[nodiscard]] constexpr int count_extras(ExtraConfig::Kind least) const {
    int count = 0;
    for (const ExtraConfig& extra : extras) count += extra.kind >= least ? 1 : 0;
    return count;
  }

  /// The vectors that have an element for each row, and for each column.
  [[nodiscard]] constexpr int row_vectors() const {
    return (bias == Bias::per_row ? 1 : 0) + (scaling == Scaling::row ? 1 : 0) +
           count_extras(ExtraConfig::Kind::per_row) - count_extras(ExtraConfig::Kind::per_column);
  }
  [[nodiscard]] constexpr int column_vectors() const {
    return (bias == Bias::per_column ? 1 : 0) + (scaling == Scaling::row ? 1 : 0) +
           count_extras(ExtraConfig::Kind::per_column) - count_extras(ExtraConfig::Kind::matrix);
  }

  friend constexpr bool operator==(const EpilogueConfig&, const EpilogueConfig&) = default;
};

/// Matrices that join the accumulators are numbered as the extras, and then these.
inline constexpr int kResidualC = kMostExtras;
inline constexpr int kNoResidual = kMostExtras + 1;

/// An epilogue, and what it needs to know of the kernel that it ends.
struct ElementwiseConfig : EpilogueConfig {
  DType total_type = DType::f32;
  Grouped grouped = Grouped::none;
  bool columns_end_early = false;  // a tile's columns may end before both the tile and D do
  bool rows_end_early = false;     // a tile's rows end with its group
  int staged = kNoResidual;        // the matrix that the kernel has read already
};
static_assert(ends_without_padding<EpilogueConfig>() && ends_without_padding<ElementwiseConfig>());

}  // namespace raddle::detail
