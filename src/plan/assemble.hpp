// From the chosen candidate to the launches that run it.
#pragma once

#include "src/plan/deal.hpp"

namespace raddle::detail {

/// Fills in the steps and the workspace size of `list`, whose other members are set.
void assemble(StepList& list);

LaunchShape launch_of(const KernelConfig& kernel, std::int64_t blocks, int cluster, const Grid& grid);

/// Appends the steps that bring A and B into the form that `product` has.
void add_repacks(StepList& list, const Product& product, const Grid& grid);

/// The kernel that repacks an input which has a source.
KernelConfig repack_kernel(const Input& input, const Gpu& gpu);

/// The kernel that finishes a parallel split by `producer`.
KernelConfig reduce_kernel(const KernelConfig& producer);

/// How a repack step's source, whose rows are the lines that it reads, is cut into tiles.
struct RepackTiling {
  int word_bits = 0;
  std::int64_t across = 0;
  std::int64_t down = 0;
  std::int64_t tiles = 0;
};

RepackTiling repack_tiling(const Matrix& source, bool transposes);

}  // namespace raddle::detail
