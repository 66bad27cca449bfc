#include "kernels/loss_softmax/host.hpp"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "kernels/loss_softmax/token.cuh"
#include "src/core/elements.hpp"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

/// The cpu's loops, for one token.
class CpuSoftmaxRow {
 public:
  CpuSoftmaxRow(const SoftmaxParams& params, DType type, u32 token)
      : params_(params),
        type_(type),
        token_(token),
        target_(params.targets[token]),
        weight_(params.weights.data == nullptr ? 1 : read_element(params.weights, DType::f32, 0, token)) {}

  void run(std::vector<Logit>& logits) const {
    if (target_ == kIgnoredTarget) {
      write_loss(0);
      return write_gradient({}, [](u32 /*column*/) { return 0.0F; });
    }
    const auto own = static_cast<u32>(max(target_, 0));
    float largest = kLowestLogit;
    double mean = 0;
    for (u32 column = 0; column < params_.classes; ++column) {
      logits[column] = read_logit(column);
      largest = max(largest, logits[column].value);
      mean += static_cast<double>(logits[column].value) / params_.classes;
    }
    double others = 0;
    for (u32 column = 0; column < params_.classes; ++column) {
      if (column != own) others += std::exp(logits[column].value - largest);
    }
    const TokenSoftmax softmax(params_, target_, logits[own], {largest, static_cast<float>(others)});
    write_loss(softmax.loss(static_cast<float>(mean)));

    const float factor = static_cast<float>(weight_ / *params_.divisor) * params_.settings.scale;
    const float entry = factor * softmax.target_entry();
    const float stored = softmax.defers() ? 0 : rounded(entry);
    write_gradient(factors_of(1, entry, stored),
                   [&](u32 column) { return column == own ? stored : factor * softmax.entry(logits[column]); });
  }

 private:
  [[nodiscard]] Logit read_logit(u32 column) const {
    const auto [scale, cap] = params_.settings;
    const double scaled = scale * read_element(params_.accumulators, DType::f32, token_, column);
    if (cap == 0) return {static_cast<float>(scaled), 1};
    const double share = std::tanh(scaled / cap);
    return {static_cast<float>(cap * share), static_cast<float>(1 - share * share)};
  }

  [[nodiscard]] float rounded(float value) const {
    u64 element = 0;
    store_element(type_, &element, value);
    return static_cast<float>(load_element(type_, &element));
  }

  void write_loss(float loss) const {
    params_.weighted_losses[token_] = target_ == kIgnoredTarget ? 0 : static_cast<float>(weight_ * loss);
    if (params_.token_losses.data != nullptr) write_element(params_.token_losses, DType::f32, 0, token_, loss);
  }

  template <class Entry>
  void write_gradient(const RowFactors<float>& factors, const Entry& entry) const {
    if (params_.gradient.data == nullptr) return;
    for (u32 column = 0; column < params_.classes; ++column) {
      write_element(params_.gradient, type_, token_, column, entry(column));
    }
    params_.factors.x[token_] = factors.x;
    params_.factors.x_remainder[token_] = factors.x_remainder;
    params_.factors.weight[token_] = factors.weight;
    params_.factors.deferred_entry[token_] = factors.deferred_entry;
  }

  const SoftmaxParams& params_;
  DType type_;
  u32 token_;
  int target_;
  double weight_;
};

const Kernel& softmax_kernel(const std::string& suffix, const char* header, const std::string& row, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_loss_softmax_{}", gpu.arch, suffix),
                    .arch = gpu.arch,
                    .resources = {kSoftmaxThreads, kSoftmaxSharedBytes, kSoftmaxBlocksPerSm},
                    .header = header,
                    .body = fmt::format("softmax_rows<{}>(params)", row),
                    .params = "SoftmaxParams"});
}

/// With the padding that the kernels' vectors reach.
PlacedMatrix in_whole_vectors(PlacedMatrix rows) {
  rows.matrix.columns = round_up<std::int64_t>(rows.matrix.columns, 8);
  rows.matrix.column_stride = 1;
  return rows;
}

void bind_softmax(LaunchBuilder<SoftmaxParams>& launch, const SoftmaxOperands& operands) {
  SoftmaxParams& params = launch.params;
  params.first_token = static_cast<u32>(operands.first_token);
  params.tokens = static_cast<u32>(operands.gradient.matrix.rows);
  params.classes = static_cast<u32>(operands.gradient.matrix.columns);
  params.settings = operands.settings;
  params.smoothing = operands.smoothing;
  params.defer_below = operands.defer_below;
  launch.bind(params.targets, operands.targets);
  if (operands.weights) launch.bind(params.weights, *operands.weights);
  launch.bind(params.divisor, operands.divisor);
  if (operands.token_losses) launch.bind(params.token_losses, *operands.token_losses);
  launch.bind(params.weighted_losses, operands.weighted_losses);
  if (!operands.factors) return;
  launch.bind(params.gradient, in_whole_vectors(operands.gradient));
  launch.bind(params.factors.x, operands.factors->x);
  launch.bind(params.factors.x_remainder, operands.factors->x_remainder);
  launch.bind(params.factors.weight, operands.factors->weight);
  launch.bind(params.factors.deferred_entry, operands.factors->deferred_entry);
  if (operands.spans) launch.bind(params.spans, *operands.spans);
}

}  // namespace

const Kernel& logits_softmax_kernel(DType type, const Gpu& gpu) {
  return softmax_kernel(fmt::format("logits_{}", name_of(type)), "kernels/loss_softmax/logits.cuh",
                        fmt::format("LogitsRow<DType::{}>", name_of(type)), gpu);
}

const Kernel& exponentials_softmax_kernel(const Gpu& gpu) {
  return softmax_kernel("exponentials", "kernels/loss_softmax/exponentials.cuh", "ExponentialsRow", gpu);
}

void add_softmax(PlanBuilder& plan, const SoftmaxOperands& operands, const PlacedMatrix& accumulators) {
  const DType type = operands.gradient.matrix.dtype;
  LaunchBuilder<SoftmaxParams> launch;
  bind_softmax(launch, operands);
  launch.bind(launch.params.accumulators, in_whole_vectors(accumulators));
  if (!plan.on_cpu()) {
    return plan.add(launch, logits_softmax_kernel(type, plan.gpu()), launch.params.tokens,
                    operands.factors ? "makes each token's loss, and its logits' gradient" : "makes each token's loss");
  }
  plan.add_loops(launch, [type](const SoftmaxParams& params) {
    std::vector<Logit> logits(params.classes);
    for (u32 token = 0; token < params.tokens; ++token) CpuSoftmaxRow(params, type, token).run(logits);
  });
}

void add_softmax(PlanBuilder& plan, const SoftmaxOperands& operands, const TileSums& tiles) {
  LaunchBuilder<SoftmaxParams> launch;
  SoftmaxParams& params = launch.params;
  bind_softmax(launch, operands);
  launch.bind(params.tile_sums, tiles.sums);
  params.tiles = static_cast<u32>(tiles.sums.matrix.columns / 2);
  params.tile_width = static_cast<u32>(tiles.tile_width);
  launch.bind(params.target_logits, tiles.target_logits);
  launch.bind(params.references, tiles.references);
  plan.add(launch, exponentials_softmax_kernel(plan.gpu()), params.tokens,
           "makes each token's loss from its tiles' sums");
}

}  // namespace raddle::detail
