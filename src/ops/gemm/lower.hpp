// From an assembled GEMM to the launches of a plan.
#pragma once

#include "kernels/gemm_sm90/host.hpp"
#include "src/backend/run.hpp"
#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {

/// As assemble(), but by the tuning file where that applies, or without a `gpu` for the cpu back end.
Assembly assemble_for(const Problem& problem, const Gpu* gpu, const Preferences& preferences);

/// Likewise for the device of a call.
Assembly assembly_of(const ValidCall<Problem>& call, const Options& options);

/// Of a grouped GEMM. If it multiplies nothing, only the report counts.
TileTable tile_table(const Assembly& assembly);

Hash hash_of(const Problem& problem);

/// A whole call.
void lower(PlanBuilder& plan, const Problem& problem);

/// A part of a call, whose operands are listed already. The workspace among `places` is ignored.
void lower_gemm(PlanBuilder& plan, const Assembly& assembly, GemmPlaces places, Fusion fusion = {});

/// For a plan whose work is this GEMM: its kernel, and why that was chosen.
void describe(PlanBuilder& plan, const std::string& summary, const Assembly& assembly);

/// The plan of a whole call, apart from the cache.
Plan plan_of(const Assembly& assembly);

}  // namespace raddle::detail
