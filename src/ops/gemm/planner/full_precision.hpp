// The kernels for f32 and f64 that keep every bit of the operands, and their costs. The f64 tensor cores take both
// types. Hopper's bf16 tensor cores take f32 in three parts, at twice the rate, once one operand has been split.
#pragma once

#include <vector>

#include "src/ops/gemm/planner/tile_schedule.hpp"

namespace raddle::detail {

/// Adds the other forms in which kernels can take an f32 or f64 problem, to its aligned ones.
void add_full_precision_forms(const Problem& problem, std::vector<Gemm>& forms);

/// Those that the planner chooses from unasked, for a dense or grouped GEMM of this kind. With `all`, also the others
/// that a pattern can ask for.
std::vector<KernelConfig> full_precision_kernels(const Gemm& gemm, const Gpu& gpu, bool all);

/// Null if a way to run a GEMM keeps the promises of docs/numerics.md; otherwise the one that it breaks. Of a
/// forced kernel or split of K, only batch invariance is asked.
const char* broken_precision_rule(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid,
                                  const LaunchSchedule& scheduled, const Preferences& preferences);

/// With the repacks and the reduction.
double full_precision_microseconds(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid,
                                   const LaunchSchedule& scheduled, const Gpu& gpu, double dram_bytes);

}  // namespace raddle::detail
