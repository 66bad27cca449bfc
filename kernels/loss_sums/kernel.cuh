// The first and the last step of the loss, which each add up over all tokens. One block does so, in a fixed order.
//
// Contract: the grid is one block. The targets may have any stride and any values.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/lib/tile/block_scan.cuh"
#include "kernels/loss_sums/params.cuh"

namespace raddle::detail {

/// The sum of `term(token, value)`, with each token's value of the row `values`.
template <class Value, class Term>
RADDLE_DEVICE double sum_over_tokens(const Strided<const void>& values, u32 tokens, Term term) {
  constexpr int kInFlight = 8;
  double sum = 0;
  for (auto first = static_cast<u32>(arch::thread_index()); first < tokens; first += kInFlight * kSumThreads) {
    const auto token = [first](int i) { return first + static_cast<u32>(i * kSumThreads); };
    const auto place = [&](int i) { return TileOrigin{0, min(token(i), tokens - 1)}; };
    Value loaded[kInFlight];
    load_each<Value, kInFlight>(values, place, loaded);
    RADDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (token(i) < tokens) sum += term(token(i), loaded[i]);
    }
  }
  const auto add = [](double a, double b) { return a + b; };
  return block_scan<kSumThreads / kWarpSize>(sum, 0.0, add, arch::shared_base()).all;
}

RADDLE_DEVICE void read_targets(const TargetsParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const auto keep = [&](u32 token, i64 id) {
    const int target = params.target_of(id);
    arch::store_global(params.targets + token, target);
    return target == kIgnoredTarget ? 0.0 : 1.0;
  };
  const double count = params.given.wide ? sum_over_tokens<i64>(params.given.matrix, params.tokens, keep)
                                         : sum_over_tokens<int>(params.given.matrix, params.tokens, keep);
  if (arch::thread_index() != 0) return;
  const auto [address, number] = params.given_divisor;
  const float given = address != nullptr ? arch::load_global(address) : number;
  arch::store_global(params.divisor, params.counts ? static_cast<float>(count) : given);
}

RADDLE_DEVICE void total_loss(const TotalParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const auto itself = [](u32 /*token*/, float loss) { return double{loss}; };
  const double sum = sum_over_tokens<float>({params.losses, 0, 1}, params.tokens, itself);
  if (arch::thread_index() != 0) return;
  arch::store_global(params.loss, static_cast<float>(sum / arch::load_global(params.divisor)));
}

}  // namespace raddle::detail
