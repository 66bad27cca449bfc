// The names of the GEMM kernels.
#pragma once

#include "kernels/gemm/config.cuh"
#include "src/core/names.hpp"

namespace raddle::detail {

template <>
inline constexpr std::string_view kNames<Family>[] { "cooperative", "pingpong", "multistage", "vector", "direct" };
template <>
inline constexpr std::string_view kNames<Grouped>[] { "none", "rows", "depth", "list" };
template <>
inline constexpr std::string_view kNames<Scaling>[] { "none", "tensor", "row", "block" };

/// A C identifier that differs for every config, such as sm90_cooperative_128x256x64_2x1_s4_w8x1_ab_bf16_bf16_tnt.
std::string kernel_name(const KernelConfig& config);

/// The parts of a name that tell the epilogue and its gate.
std::string epilogue_suffix(const EpilogueConfig& epilogue);
std::string gate_suffix(const GateConfig& gate);

std::string initialiser_of(const GateConfig& gate);

}  // namespace raddle::detail
