// From the chosen candidate to the launches that run it.
#pragma once

#include "src/plan/deal.hpp"

namespace raddle::detail {

/// Fills in the steps and the workspace size of `list`, whose other members are set.
void assemble(StepList& list);

LaunchShape launch_of(const KernelConfig& kernel, std::int64_t blocks, int cluster, const Grid& grid);

/// A launch, with no operands, of a kernel whose blocks loop over `items`.
Step looping_step(const KernelConfig& kernel, std::int64_t items, int sm_limit, const Gpu& gpu);

/// Appends the steps that bring A and B into the form that `product` has.
void add_repacks(StepList& list, const Product& product, const Grid& grid);

/// Puts the step that zeroes amax first.
void add_clear(StepList& list);

KernelConfig clear_kernel(const Gpu& gpu);

/// The kernel that finishes a parallel split by `producer`.
KernelConfig reduce_kernel(const KernelConfig& producer);

}  // namespace raddle::detail
