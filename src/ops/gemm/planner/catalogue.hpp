// The kernels that the planner chooses from.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "src/ops/gemm/planner/normalise.hpp"

namespace raddle::detail {

/// The kernels that the planner chooses from unasked, for this GEMM's types, orders and orientation. They do not
/// depend on M, and in both orientations together they are at most 22.
std::vector<KernelConfig> standard_kernels(const Gemm& gemm, const Gpu& gpu);

/// Those and the others that a pattern can ask for.
std::vector<KernelConfig> all_kernels(const Gemm& gemm, const Gpu& gpu);

/// Every kernel for a grouped GEMM.
std::vector<KernelConfig> grouped_kernels(const Gemm& gemm, const Gpu& gpu);

/// Every kernel for packed weights, with or without groups.
std::vector<KernelConfig> decoding_kernels(const Gemm& gemm, const Gpu& gpu);

/// The same tile for another storage of C and D, with a dynamic N only if that allows it.
KernelConfig with_epilogue(KernelConfig kernel, const EpilogueConfig& epilogue);

/// The kernel that `pattern` spells out, as in "pingpong_64x192x64_2x1_s5_w4x1", which need not be in the catalogue,
/// nor be valid.
std::optional<KernelConfig> spelled_kernel(std::string_view pattern, const Gemm& gemm, const Gpu& gpu);

/// Whether the GEMM has a wide D that TMA cannot store. Its standard kernels are then a set of their own.
bool takes_unaligned_shapes(const Gemm& gemm);

Resources resources_of(const KernelConfig& config);

inline int resident_blocks(const KernelConfig& config, const Gpu& gpu) {
  return resident_blocks(resources_of(config), gpu);
}

const Kernel& kernel_of(const KernelConfig& config);

/// Null if `config` is a kernel that runs `gemm` on `gpu`; otherwise the rule that it breaks.
const char* broken_rule(const KernelConfig& config, const Gemm& gemm, const Gpu& gpu);

}  // namespace raddle::detail
