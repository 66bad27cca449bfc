#include "src/ops/loss/strategy.hpp"

#include <limits>

namespace raddle::detail {
namespace {

/// With few classes, the scaled copy of x would cost more than the pass over the logits that it saves. The width of a
/// tile decides the order of a row's sum, and it depends on the number of tokens.
bool can_fuse_softmax(const PlanBuilder& plan, const LossPass& pass) {
  constexpr std::int64_t kLeastClasses = 2048;
  return !plan.on_cpu() && plan.gpu().arch == 90 && pass.type() == DType::bf16 && pass.smoothing == 0 &&
         pass.classes() >= kLeastClasses && pass.tokens() > 0 && pass.columns() > 0 &&
         !plan.preferences().batch_invariant;
}

/// Each chunk reads the weight twice, and reads, rounds and writes its gradient. So a chunk is large enough to hide
/// that traffic behind its GEMMs, and its logits may take half as much memory as the weight.
std::int64_t chunk_tokens_for(const LossPass& pass, DType logits) {
  constexpr std::int64_t kTile = 256;
  constexpr std::int64_t kLeastTokens = 1024;
  constexpr std::int64_t kLeastBytes = std::int64_t{256} << 20;
  constexpr std::int64_t kSmallBytes = std::int64_t{32} << 20;  // of logits that may all be held at once
  constexpr std::int64_t kMostChunks = 32;
  const std::int64_t tokens = std::max<std::int64_t>(pass.tokens(), 1);
  if (pass.chunk_tokens > 0) return std::min(pass.chunk_tokens, tokens);
  const std::int64_t most = std::max({kLeastTokens, kLeastBytes / (pass.classes() * size_of(logits)),
                                      pass.columns() * size_of(pass.type()) / (2 * size_of(logits))});
  const bool is_small = tokens <= kLeastTokens || tokens * pass.classes() <= kSmallBytes / size_of(logits);
  const std::int64_t chunks =
      std::clamp<std::int64_t>(ceil_div(tokens, most / kTile * kTile), is_small ? 1 : 2, kMostChunks);
  return std::min(round_up(ceil_div(tokens, chunks), kTile), tokens);
}

/// A gradient in 16 bits is rounded after each chunk. A rare class's row consists mostly of its few targets' entries,
/// so those are added last. A frequent class's entries cancel against the rest of its row, so they stay in the GEMM.
float deferral_limit(const PlanBuilder& plan, const LossPass& pass, bool rounds_chunks) {
  constexpr float kFrequent = 8;  // times that a class is expected among the targets
  // The choice changes how x's gradient is rounded, so under batch_invariant it cannot depend on the batch.
  constexpr float kUsualTokens = 8192;
  if (plan.preferences().batch_invariant) return kFrequent / kUsualTokens;
  return rounds_chunks ? kFrequent / static_cast<float>(std::max<std::int64_t>(pass.tokens(), 1))
                       : std::numeric_limits<float>::infinity();
}

}  // namespace

LossStrategy strategy_for(const PlanBuilder& plan, const LossPass& pass) {
  LossStrategy strategy{.fused = can_fuse_softmax(plan, pass)};
  strategy.chunk_tokens = chunk_tokens_for(pass, strategy.logits_type());
  const auto gradient = pass.find(LossSlot::weight_gradient);
  const bool is_narrow = gradient && gradient->matrix.dtype != DType::f32;
  // Only where it takes at most half as much memory as the logits.
  strategy.widens_weight_gradient =
      is_narrow && 2 * pass.columns() * size_of(DType::f32) <= strategy.chunk_tokens * size_of(strategy.logits_type());
  strategy.defer_below = deferral_limit(plan, pass, is_narrow && !strategy.widens_weight_gradient);
  return strategy;
}

}  // namespace raddle::detail
