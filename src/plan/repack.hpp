// The repack kernel's side of a plan, for products and for plain copies.
#pragma once

#include "src/plan/normalise.hpp"

namespace raddle::detail {

/// It moves bits, so the types of one size share a kernel. `whole_words` is if the target may be written in such.
KernelConfig repack_kernel(DType type, bool transposes, bool whole_words, const Gpu& gpu);

/// The kernel that repacks an input which has a source.
KernelConfig repack_kernel(const Input& input, const Gpu& gpu);

/// How a source, whose rows are the lines that are read, is cut into tiles.
struct RepackTiling {
  int word_bits = 0;
  std::int64_t across = 0;
  std::int64_t down = 0;
  std::int64_t tiles = 0;  // of the whole batch
};

/// The target's rows are the lines that are written.
RepackTiling repack_tiling(const KernelConfig& kernel, const Matrix& source, const Matrix& target);

/// All but the pointers and the groups.
RepackParams repack_params(const KernelConfig& kernel, const Matrix& source, const Matrix& target);

}  // namespace raddle::detail
