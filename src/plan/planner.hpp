// From a valid Problem to verified steps. Pure host code: nothing here touches CUDA.
#pragma once

#include <string>
#include <vector>

#include "src/plan/steps.hpp"

namespace raddle::detail {

/// Every way to run the problem that the preferences allow, fastest first; none if D is empty.
/// Throws Error (no_kernel), with the reason, if a forced kernel or schedule leaves no way.
std::vector<Candidate> candidates(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// The verified steps of the fastest candidate. `gpu` must outlive them.
StepList make_steps(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// Every kernel, repacks and reductions included, that the planner can choose for this problem at any M.
std::vector<KernelConfig> kernels_for_any_m(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// Every multiplying kernel that the planner knows for this problem's types, orders and epilogue.
std::vector<KernelConfig> known_kernels(const Problem& problem, const Gpu& gpu);

/// The steps, the kernel, why it won, and the runners-up. The plan must be for a Gpu.
std::string explain(const StepList& steps);

}  // namespace raddle::detail
