#pragma once

#include "kernels/lib/epilogue/params.cuh"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// The memory of GateParams. Forward, there is no gradient and there are no dots.
struct GateOperands {
  GateConfig config;
  std::optional<PlacedMatrix> kept;
  std::int64_t width = 0;
  PlacedMatrix hidden{};
  PlacedMatrix weights{};
  PlacedMatrix used_rows{};
  Place alpha;
  Place limit;
  PlacedMatrix gradient{};
  PlacedMatrix dots{};
  std::optional<PlacedMatrix> hidden_scales{};  // only forward, and not on the cpu
};

/// All but the input, which a GEMM that applies the gate has in its accumulators.
void bind_gate(Bindings& launch, GateParams& field, const GateOperands& gate);

const Kernel& gate_kernel(const GateConfig& config, DType type, bool quantizes, const Gpu& gpu);

/// Applies the gate or its derivative to a GEMM's result, in a pass of its own.
void add_gate(PlanBuilder& plan, const PlacedMatrix& input, const GateOperands& gate);

}  // namespace raddle::detail
