#pragma once

#include <vector>

#include "kernels/moe_derivative/params.cuh"
#include "kernels/moe_gate/host.hpp"
#include "kernels/quantize/host.hpp"

namespace raddle::detail {

struct DerivativeOutputs {
  std::vector<QuantizedOutput> gradient;  // at most two
  std::vector<QuantizedOutput> hidden;    // at most one
};

const Kernel& derivative_kernel(const DerivativeConfig& config, const Gpu& gpu);

/// Applies the gate's derivative to a GEMM's result, and quantises. `blocks` is a block_table() of any experts.
void add_quantized_derivative(PlanBuilder& plan, const PlacedMatrix& input, const GateOperands& gate,
                              const DerivativeOutputs& outputs, const std::optional<PlacedTable>& blocks);

}  // namespace raddle::detail
