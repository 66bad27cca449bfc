// From a valid Problem to a verified Assembly. Pure host code: nothing here touches CUDA.
#pragma once

#include <string>
#include <vector>

#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/cost.hpp"

namespace raddle::detail {

/// A way to run a problem. Forcing `kernel_name(kernel)` and `schedule` through Options gives exactly this one.
struct Candidate {
  KernelConfig kernel;
  Schedule schedule;  // nothing in it is left automatic
  Estimate estimate;
};

/// A problem, and the launch that runs it.
struct Assembly {
  Problem problem;
  Preferences preferences;
  const Gpu* gpu = nullptr;           // null for the cpu back end, which needs nothing below
  std::optional<Candidate> choice{};  // absent if there is nothing to multiply
  std::optional<GemmLaunch> gemm{};
};

/// Every way to run the problem that the preferences allow, fastest first; none if D is empty.
/// Throws Error (no_kernel), with the reason, if a forced kernel or schedule leaves no way.
std::vector<Candidate> candidates(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// The verified assembly of the fastest candidate. `gpu` must outlive it.
Assembly assemble(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// Every kernel, repacks and reductions included, that the planner can choose for this problem at any M.
/// If it may be a weight gradient, also at any K.
std::vector<const Kernel*> kernels_for_any_m(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

/// Every multiplying kernel that the planner knows for this problem's types, orders and epilogue.
std::vector<KernelConfig> known_kernels(const Problem& problem, const Gpu& gpu);

/// The last check before any launch: does the kernel get what its contract asks for? It does not follow the planner's
/// reasoning, so an Error (failed) means a fault in raddle that would otherwise have been a wrong result.
void verify(const Assembly& assembly);

std::string summary_of(const Problem& problem);
std::string purpose_of(const Repack& repack);
std::string purpose_of(const GemmLaunch& gemm);

/// Why the choice won, and the runners-up.
std::string ranking(const Problem& problem, const Gpu& gpu, const Preferences& preferences, const Candidate& choice);

}  // namespace raddle::detail
