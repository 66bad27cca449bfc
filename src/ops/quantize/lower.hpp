// From f16, bf16 or f32 to fp8 and its scales.
#pragma once

#include "kernels/quantize/host.hpp"
#include "raddle/quantize.hpp"
#include "src/backend/run.hpp"

namespace raddle::detail {

/// `groups` may be null. There are one or two outputs.
ValidCall<Quantization> validate_quantize(const ConstView& x, const Groups* groups, std::span<const Quantized> outputs,
                                          const Options& options);

Hash hash_of(const Quantization& call);

/// A whole call.
void lower(PlanBuilder& plan, const Quantization& call);

/// A part of a call, whose operands are listed already.
void lower_quantize(PlanBuilder& plan, const Quantization& call);

void add_quantize_loops(PlanBuilder& plan, const Quantization& call);

}  // namespace raddle::detail
