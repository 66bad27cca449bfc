// The arithmetic of mma.sync and WGMMA: one product over 32 bytes of K.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::sim {

inline constexpr int kDepthWords = 8;  // of 4 bytes

/// Word w of row r is at words[w * rows + r].
struct OperandWords {
  const u32* words;
  int rows;
  DType type;
};

/// Sets acc[column * a.rows + row], or adds to it. A has 16 or 64 rows, and B a multiple of 8 up to 256. The
/// accumulators are the bits of AccType<type>. Each dot product is formed in f32, in the order of K, and then added.
/// fp8 products and the sum are first cut to 14 bits of the largest among them.
void multiply_tiles(OperandWords a, OperandWords b, bool accumulate, u32* acc);

}  // namespace raddle::detail::sim
