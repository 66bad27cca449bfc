// Packed weights in a layer's GEMMs. Hopper's mainloop decodes them where it can. Otherwise they are expanded into
// scratch, and so they are for a backward pass, which sums down their rows.
#pragma once

#include "kernels/packed/host.hpp"
#include "src/ops/layer/gemms.hpp"

namespace raddle::detail {

/// Whether a GEMM with tokens of `type` decodes these weights itself.
bool decodes_in_place(const PlanBuilder& plan, const PackedLayout& layout, DType type);

/// [E,N,K] in scratch. With the `ends` of each matrix's tokens, those that have none are left unwritten.
PlacedMatrix expanded(PlanBuilder& plan, const PlacedWeight& weight, DType type,
                      const std::optional<PlacedMatrix>& ends = {});

/// Makes a GEMM multiply by the weights' transpose, whose shape its B has. It may take scratch.
void multiply_by_packed(PlanBuilder& plan, LayerGemm& gemm, const PlacedWeight& weight,
                        const std::optional<PlacedMatrix>& ends = {});

}  // namespace raddle::detail
