// From f16, bf16 or f32 to fp8 and its scales.
#pragma once

#include "raddle/grouped.hpp"

namespace raddle {

/// The elements that share a scale: 1x128, 128x1, 128x128, a row, a column, or a whole matrix.
struct Block {
  static constexpr int kAll = -1;

  int rows = 1;
  int columns = 128;
};

/// A block's scale is its largest finite magnitude over the type's, but at least 2^-126. Its elements are divided by
/// that and rounded. Infinity becomes NaN.
struct Quantized {
  View data{};    ///< e4m3 or e5m2, shaped like the source. Its strides say whether it is stored transposed.
  View scales{};  ///< f32, with an element for each block, of which the last may be short.
  Block block{};
};

/// `x` is a matrix or a batch of them, in f16, bf16 or f32. A GPU must be sm_89 or later. A block with `Block::kAll`
/// takes a second pass over `x` and a small workspace, unless the only output has a scale for each long, contiguous
/// row.
void quantize(const ConstView& x, const Quantized& out, const Options& options = {});

/// Writes two forms, such as one for each pass of training, and reads `x` no more often than for one.
void quantize_both(const ConstView& x, const Quantized& first, const Quantized& second, const Options& options = {});

/// The groups divide the T rows of the matrix `x`, and no block spans two of them. An output whose blocks have several
/// rows has padded_extent(T, G) rows, in which each group starts on a multiple of 128 and zeros fill the rest; if they
/// take all rows, its scales have a row for each group. In any other output, rows of no group are zero, with a
/// scale of 2^-126.
void grouped_quantize(const ConstView& x, const Groups& groups, const Quantized& out, const Options& options = {});
/// Writes two such outputs, as `quantize_both` does.
void grouped_quantize_both(const ConstView& x, const Groups& groups, const Quantized& first, const Quantized& second,
                           const Options& options = {});

}  // namespace raddle
