// A gated activation, or its derivative, as a pass of its own: for the types, widths and GPUs whose GEMMs cannot
// do it in their epilogues. Forward, it may quantise the activation too.
//
// Contract: any strides are safe. Only the rows that have an expert are touched.
#pragma once

#include "kernels/lib/epilogue/gating.cuh"
#include "kernels/lib/moe/row_walk.cuh"

namespace raddle::detail {

template <const GateConfig& Config, DType Type, bool Quantizes>
RADDLE_DEVICE void gate_pass(const GateParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const auto rows = params.end == nullptr ? params.rows : static_cast<u32>(arch::load_global(params.end));
  visit_vectors(0, rows, params.width, [&](TileOrigin place, int /*count*/) {
    const Gating<Type, Config.kind, Config.interleaved, false> eight(params, place.row, place.column, true);
    if constexpr (Quantizes) {
      eight.forward_quantized(eight.load_pairs(params.input));
    } else if constexpr (Config.role == GateConfig::Role::forward) {
      eight.forward(eight.load_pairs(params.input));
    } else {
      eight.backward(eight.load_pairs(params.kept), eight.load_input(), eight.load_weight());
    }
  });
}

}  // namespace raddle::detail
