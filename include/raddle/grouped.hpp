// Many GEMMs in one launch, whose sizes only the device knows.
#pragma once

#include <cstdint>
#include <optional>

#include "raddle/gemm.hpp"

namespace raddle {

/// How an axis of T elements is dealt out to G groups, in order. Set fields by name.
///
/// The numbers are read on the device when the work runs, and never by the host. Bad ones are clamped: a group never
/// starts before the one ahead of it ends, and never ends past T.
struct Groups {
  enum class Kind : unsigned char {
    sizes,    ///< G counts.
    ends,     ///< G running totals, as PyTorch's `offs`.
    borders,  ///< G + 1 of them: where the first group starts, and then the ends.
  };

  ConstView numbers{};  ///< Of rank 1, and i32 or i64.
  Kind kind = Kind::sizes;
  /// If set, an int32 on the device that receives 0, or 1 plus the index of the first number that had to be clamped.
  std::int32_t* report = nullptr;
  /// For an fp8 weight gradient: the operands lie as `grouped_quantize` writes them, with each group padded with zeros
  /// to a multiple of 128. The numbers stay those of the groups without their padding.
  ///
  /// If it is not given, the shape of block scales decides. A call whose operands could be either is refused: one with
  /// `tensor` or `row` scales for each group, and a T that is a multiple of 128.
  std::optional<bool> padded{};
};

/// The most that `groups` groups of `extent` elements in all can take, once each is padded to a multiple of 128.
constexpr std::int64_t padded_extent(std::int64_t extent, std::int64_t groups) {
  return (extent + 127 * (groups < extent ? groups : extent)) / 128 * 128;
}

/// Computes D = activation(alpha * A B + beta * C + bias) for each of up to 65,536 groups. The ranks say which axis the
/// groups divide:
///
/// - [T,K] x [G,K,N] gives [T,N]. Each group has some rows of A and D. In rows of no group, the product and the bias
///   count as zero.
/// - [G,M,K] x [K,T] gives [M,T]. Each group likewise has some columns of B and D.
/// - [M,T] x [T,N] gives [G,M,N], a weight gradient. Each group sums over a part of T, and an empty group's product is
///   zero. To accumulate, pass D as C: an empty group's matrix is then not touched.
/// - [G,M,K] x [G,K,N] gives [G,M,N], the masked form. Each group has the first rows of its own matrices, given as
///   `sizes`. D's other rows are untouched.
///
/// The bias has a row for each group, or one for all: [G,N] or [N], and in the second form [G,M] or [M]. Inputs are
/// f16, bf16, f32 or fp8. f32 is multiplied in full, even under `allow_tf32`. K is never split, so a row's bits depend
/// neither on its place nor on other groups.
///
/// Operands are read in place as in a dense GEMM, provided that the divided axis is not the contiguous one. An empty
/// group's weights are then never read, and the workspace takes 16 bytes for each group.
///
/// No block of fp8 scales spans two groups, so the second form refuses `Recipe::block`. In an fp8 weight gradient each
/// group is padded with zeros to a multiple of 128, and block scales follow that axis of padded_extent(T, G) elements.
/// Operands that are not `Groups::padded` already are copied into the workspace and padded there.
void grouped_gemm(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                  const Epilogue& epilogue = {}, const Options& options = {});

/// What `grouped_gemm` would do. Pointers may be null.
Plan grouped_plan(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                  const Epilogue& epilogue = {}, const Options& options = {});

/// G unrelated GEMMs, D = activation(alpha * A B + beta * C), described by arrays on the device. Set fields by name.
///
/// Any size may be 0. The host cannot check what the arrays point to. A problem with a size outside 0 to 2^31 - 1, or
/// with a null or misaligned address that it would use, is skipped.
///
/// There is no fp8 form. Rows or columns that start on multiples of 16 bytes are read fastest.
struct GemmList {
  ConstView shapes{};     ///< [G,3], i32 or i64: M, N and K.
  ConstView addresses{};  ///< [G,3], i64: of A, B and D. With a fourth column, of C too; otherwise C is D.
  ConstView pitches{};    ///< Shaped like `addresses`, i32 or i64: the leading dimensions, in elements.
  DType input = DType::bf16;
  DType output = DType::bf16;  ///< Of C and D, which are row-major.
  bool a_column_major = false;
  bool b_column_major = false;
  Scalar alpha = 1.0;
  Scalar beta{};  ///< By default 1 if `addresses` has a column for C, and otherwise 0.
  Activation activation = Activation::none;
  /// If set, an int32 on the device that receives 0, or 1 plus the index of the first problem that was skipped.
  std::int32_t* report = nullptr;
};

/// Runs all the GEMMs of the list.
void grouped_gemm(const GemmList& list, const Options& options = {});
/// What `grouped_gemm` would do with the list.
Plan grouped_plan(const GemmList& list, const Options& options = {});

}  // namespace raddle
