#include "src/ops/loss/loss.hpp"

#include <fmt/format.h>

#include <cmath>

namespace raddle::detail {
namespace {

/// Each chunk adds its launches to the plan.
constexpr std::int64_t kMostGivenChunks = 4096;

void check_settings(const Head& head, const CrossEntropy& loss, std::int64_t tokens) {
  if (!std::isfinite(head.logit_scale)) refuse("logit_scale is {}, but it must be finite", head.logit_scale);
  if (head.softcap && !(*head.softcap >= 0x1p-120F && *head.softcap <= 0x1p120F)) {
    refuse("softcap is {}, but it must be positive, from 2^-120 to 2^120", *head.softcap);
  }
  if (!(loss.label_smoothing >= 0 && loss.label_smoothing <= 1)) {
    refuse("label_smoothing is {}, but it must be from 0 to 1", loss.label_smoothing);
  }
  if (loss.chunk_tokens < 0) refuse("chunk_tokens is {}, but it must not be negative", loss.chunk_tokens);
  if (loss.chunk_tokens > 0 && ceil_div(tokens, loss.chunk_tokens) > kMostGivenChunks) {
    refuse("chunk_tokens is {} and there are {} tokens, but they must make at most {} chunks", loss.chunk_tokens,
           tokens, kMostGivenChunks);
  }
}

}  // namespace

const char* name_of(LossSlot slot, bool /*is_backward*/) {
  constexpr std::array kNames{"the workspace", "x",    "weight",       "bias",       "target",
                              "weights",       "loss", "token_losses", "x_gradient", "weight_gradient",
                              "bias_gradient"};
  return kNames.at(static_cast<std::size_t>(slot));
}

ValidCall<LossPass> validate_loss(const ConstView& x, const Head& head, const CrossEntropy& loss,
                                  const LossResults& results, const Options& options) {
  check_options(options);
  check_rank("x", x, 2, "[T,H]");
  check_rank("weight", head.weight, 2, "[V,H]");
  if (results.loss) check_rank("loss", *results.loss, 0, "a scalar, of rank 0");
  const std::int64_t tokens = x.shape[0];
  const std::int64_t columns = x.shape[1];
  const std::int64_t classes = head.weight.shape[0];

  PassValidator<LossPass> pass{{{}, {}, x.device},
                               [&] { return fmt::format("x of {} and {} classes", shape_of(x), classes); }};
  pass.add(LossSlot::x, x, {tokens, columns}, kReals);
  pass.add(LossSlot::weight, head.weight, {classes, columns}, {x.dtype});
  if (classes == 0) refuse("weight is {}, but it must have a row for at least one class", shape_of(head.weight));
  pass.add(LossSlot::bias, head.bias, {classes}, kReals);
  pass.add(LossSlot::target, loss.target, {tokens}, {DType::i32, DType::i64});
  pass.add(LossSlot::weights, loss.weights, {tokens}, {DType::f32});
  pass.add(LossSlot::loss, results.loss, {}, {DType::f32});
  pass.add(LossSlot::token_losses, results.token_losses, {tokens}, {DType::f32});
  pass.add(LossSlot::x_gradient, results.x_gradient, {tokens, columns}, kReals);
  pass.add(LossSlot::weight_gradient, results.weight_gradient, {classes, columns}, kReals);
  pass.add(LossSlot::bias_gradient, results.bias_gradient, {classes}, kReals);
  check_settings(head, loss, tokens);

  LossPass& op = pass.call.op;
  op.settings = {head.logit_scale, head.softcap.value_or(0)};
  op.smoothing = loss.label_smoothing;
  op.ignore_index = loss.ignore_index;
  op.has_divisor = loss.divisor.has_value();
  op.tf32 = options.allow_tf32 && x.dtype == DType::f32;
  op.chunk_tokens = loss.chunk_tokens;
  Arguments& arguments = pass.call.arguments;
  const Scalar divisor = loss.divisor.value_or(Scalar()).given_or(1);
  arguments[LossSlot::divisor] = {divisor.address(), divisor.value()};
  arguments[LossSlot::one].number = 1;
  arguments[LossSlot::scale].number = op.settings.scale;
  arguments[LossSlot::cap].number = op.settings.cap;
  return pass.call;
}

}  // namespace raddle::detail
