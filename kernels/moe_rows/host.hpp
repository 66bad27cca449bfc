#pragma once

#include "kernels/moe_rows/params.cuh"
#include "kernels/moe_sort/host.hpp"

namespace raddle::detail {

const Kernel& scatter_kernel(DType type, bool quantizes, const Gpu& gpu);
const Kernel& combine_kernel(DType type, const Gpu& gpu);

/// Copies each token to the rows of its choices. With `scales`, which the cpu does not take, the rows are e4m3.
void add_scatter(PlanBuilder& plan, const PlacedMatrix& tokens, const PlacedMatrix& rows, const Sorting& sorting,
                 const std::optional<PlacedMatrix>& scales = {});

/// Adds up each token's rows. It also zeroes the rows of `kept` that have no expert.
void add_combine(PlanBuilder& plan, const PlacedMatrix& rows, const PlacedMatrix& tokens, const Sorting& sorting,
                 bool weighted, const std::optional<PlacedMatrix>& kept = {});

}  // namespace raddle::detail
