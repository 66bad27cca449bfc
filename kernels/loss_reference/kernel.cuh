// Each token's logit for its own target, ahead of the GEMM that takes the exponentials of the others relative to it.
// A warp takes a token.
//
// Contract: x and the weight are bf16, with any strides. A reference is finite, and 0 for a token without a target.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/lib/tile/vector8.cuh"
#include "kernels/loss/logit.cuh"
#include "kernels/loss_reference/params.cuh"

namespace raddle::detail {

RADDLE_DEVICE Logit target_logit(const ReferenceParams& params, u32 token, u32 target) {
  using Values = Vector8<DType::bf16>;
  float sum = 0;
  for (auto column = static_cast<u32>(arch::thread_index() % kWarpSize * kVectorWidth); column < params.columns;
       column += kWarpSize * kVectorWidth) {
    const auto x = Values::load(params.x, {token, column}, count_from(column, params.columns));
    const auto weight = Values::load(params.weight, {target, column}, count_from(column, params.columns));
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) sum = arch::multiply_add(x[i], weight[i], sum);
  }
  const float bias = params.bias.matrix.data == nullptr ? 0 : read_real(params.bias, {0, target});
  return logit_of(sum_of_lanes(sum) + bias, params.settings);
}

RADDLE_DEVICE void reference_logits(const ReferenceParams& params) {
  constexpr int kWarps = kReferenceThreads / kWarpSize;
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  for (auto token = static_cast<u32>(arch::block_index() * kWarps + arch::thread_index() / kWarpSize);
       token < params.tokens; token += static_cast<u32>(arch::block_count() * kWarps)) {
    const int target = arch::load_global(params.targets + token);
    const Logit logit = target < 0 ? Logit{} : target_logit(params, token, static_cast<u32>(target));
    if (arch::thread_index() % kWarpSize != 0) continue;
    arch::store_global(params.target_logits + token, logit);
    arch::store_global(params.references + token, fabsf(logit.value) < INFINITY ? logit.value : kLowestLogit);
  }
}

}  // namespace raddle::detail
