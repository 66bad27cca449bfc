// The head and its loss, with the softmax in the first GEMM's epilogue and in a kernel of its own.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include "src/ops/loss/loss.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/layer_reference.hpp"

namespace raddle::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kIgnored = -100;
constexpr std::int64_t kFewClasses = 301;  // too few for the fused softmax

struct LossCase {
  std::int64_t tokens = 40;
  std::int64_t columns = 40;
  std::int64_t classes = 2307;
  std::int64_t chunk_tokens = 16;
  Storage storage{};  // of x, the weight and their gradients
  float logit_scale = 1;
  std::optional<float> softcap{};
  float label_smoothing = 0;
  double weight_size = 0;  // of the tokens' weights; without any, the loss is the mean
  bool frozen = false;
  Options options{};
};

/// A sum, and the sum of its terms' magnitudes, which bounds its error.
struct Bounded {
  double value = 0;
  double magnitude = 0;

  void add(double term, double size) {
    value += term;
    magnitude += std::abs(size);
  }
};

View row_of(const Tensor& tensor) {
  const View& view = tensor.view();
  return {view.data, view.dtype, {view.shape[1]}, {view.strides[1]}, view.device};
}

/// Packed row-major.
std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  tensor.for_each([&](Index at) { values.push_back(tensor.get(at)); });
  return values;
}

class LossTrial {
 public:
  LossTrial(Device device, LossCase given)
      : spec(std::move(given)),
        x(device, spec.storage, {0, spec.tokens, spec.columns}),
        weight(device, spec.storage, {0, spec.classes, spec.columns}),
        bias(device, {DType::f32}, {0, 1, spec.classes}),
        target(device, {.dtype = DType::i64, .step = 2}, {0, 1, spec.tokens}),
        weights(device, {.dtype = DType::f32, .step = -1}, {0, 1, spec.tokens}),
        loss(device, {DType::f32}, {0, 1, 1}),
        token_losses(device, {.dtype = DType::f32, .step = 3}, {0, 1, spec.tokens}),
        x_gradient(device, spec.storage, {0, spec.tokens, spec.columns}),
        weight_gradient(device, spec.storage, {0, spec.classes, spec.columns}),
        bias_gradient(device, {DType::f32}, {0, 1, spec.classes}) {
    // With one tile the cases share their kernels, and compiling one for the simulator takes longer than most cases.
    if (device == Device::sim() && spec.storage.dtype != DType::f32) {
      spec.options.kernel = "pingpong_128x128x*_1x1_*_ab_";
      spec.options.schedule.split = Split::none;
    }
    std::mt19937 random(1);
    for (Tensor* tensor : {&x, &weight, &bias}) fill_with_few_bits(*tensor, 1, random);
    fill_with_few_bits(weights, spec.weight_size, random);
    x_values_ = values_of(x);
    weight_values_ = values_of(weight);
    // In turn: the likeliest class, a frequent one, the last one, none, and any.
    target.for_each([&](Index at) {
      const std::vector<double> row = logits(at.column);
      const std::array<std::int64_t, 5> drawn{std::ranges::max_element(row) - row.begin(), 0, spec.classes - 1,
                                              kIgnored, static_cast<std::int64_t>(random()) % spec.classes};
      target.set(at, static_cast<double>(drawn.at(static_cast<std::size_t>(at.column) % drawn.size())));
    });
  }

  [[nodiscard]] Head head() const { return {weight.view(), row_of(bias), spec.logit_scale, spec.softcap}; }

  [[nodiscard]] CrossEntropy entropy() const {
    CrossEntropy result{row_of(target), kIgnored, spec.label_smoothing};
    if (spec.weight_size != 0) {
      result.weights = row_of(weights);
      result.divisor = kDivisor;
    }
    result.chunk_tokens = spec.chunk_tokens;
    return result;
  }

  [[nodiscard]] LossResults results() const {
    const View scalar(loss.view().data, DType::f32, std::span<const std::int64_t>(), {}, loss.view().device);
    if (spec.frozen) return {scalar, row_of(token_losses), x_gradient.view()};
    return {scalar, row_of(token_losses), x_gradient.view(), weight_gradient.view(), row_of(bias_gradient)};
  }

  void run() {
    const std::array outputs{&loss, &token_losses, &x_gradient, &weight_gradient, &bias_gradient};
    for (Tensor* tensor : {&x, &weight, &bias, &target, &weights}) tensor->upload();
    for (Tensor* tensor : outputs) tensor->upload();
    linear_cross_entropy(x.view(), head(), entropy(), results(), spec.options);
    for (Tensor* tensor : outputs) tensor->download();
  }

  [[nodiscard]] std::string plan() const {
    const auto call = detail::validate_loss(x.view(), head(), entropy(), results(), spec.options);
    return detail::explain(*detail::plan_of(call, spec.options));
  }

  testing::AssertionResult passes() {
    run();
    const Expected expected = reference();
    const DType type = spec.storage.dtype;
    // G and the scaled x are rounded, the sum after each chunk, and the result.
    const double roundings = 3 + std::ceil(static_cast<double>(spec.tokens) / static_cast<double>(spec.chunk_tokens));
    const double single = spec.softcap ? 0x1p-13 : 0x1p-17;  // the cap's error goes into an exponent
    const double narrow = single + roundings * (type == DType::bf16 ? 0x1p-8 : type == DType::f16 ? 0x1p-11 : 0);
    // Any term may underflow.
    const double floor = type == DType::f16 ? 0x1p-25 * static_cast<double>(spec.classes + spec.tokens) : 0x1p-120;
    if (auto result = holds(loss, {expected.loss}, single, floor); !result) return result << " in the loss";
    if (auto result = holds(token_losses, expected.losses, single, 0x1p-120); !result)
      return result << " in the losses";
    if (auto result = holds(x_gradient, expected.x, narrow, floor); !result) return result << " in x's gradient";
    if (spec.frozen) return testing::AssertionSuccess();
    if (auto result = holds(bias_gradient, expected.bias, narrow, floor); !result) return result << " in the bias's";
    return holds(weight_gradient, expected.weight, narrow, floor) << " in the weight's gradient";
  }

  LossCase spec;
  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor target;
  Tensor weights;
  Tensor loss;
  Tensor token_losses;
  Tensor x_gradient;
  Tensor weight_gradient;
  Tensor bias_gradient;

 private:
  static constexpr double kDivisor = 3;

  struct Expected {
    Bounded loss;
    std::vector<Bounded> losses, x, weight, bias;
  };

  static testing::AssertionResult holds(const Tensor& result, const std::vector<Bounded>& expected, double tolerance,
                                        double floor) {
    testing::AssertionResult verdict = testing::AssertionSuccess();
    if (!result.padding_intact()) verdict = testing::AssertionFailure() << "memory beside it was written";
    result.for_each([&, next = expected.begin()](Index at) mutable {
      const auto [value, magnitude] = *next++;
      const double found = result.get(at);
      if (std::isfinite(value) ? std::abs(found - value) <= tolerance * magnitude + (magnitude > 0 ? floor : 0)
                               : found == value || (std::isnan(value) && std::isnan(found)))
        return;
      verdict = testing::AssertionFailure() << at.row << ',' << at.column << " is " << found << ", not " << value;
    });
    return verdict;
  }

  [[nodiscard]] std::vector<double> logits(std::int64_t token) const {
    const auto own = x_values_.begin() + token * spec.columns;
    std::vector<double> row;
    for (std::int64_t which = 0; which < spec.classes; ++which) {
      const double sum =
          spec.logit_scale * std::inner_product(own, own + spec.columns, weight_values_.begin() + which * spec.columns,
                                                bias.get({0, 0, which}));
      row.push_back(spec.softcap ? *spec.softcap * std::tanh(sum / *spec.softcap) : sum);
    }
    return row;
  }

  [[nodiscard]] Expected reference() const {
    const auto sums = [](std::int64_t count) { return std::vector<Bounded>(static_cast<std::size_t>(count)); };
    Expected expected{
        {}, sums(spec.tokens), sums(spec.tokens * spec.columns), sums(spec.classes * spec.columns), sums(spec.classes)};
    double kept = 0;
    target.for_each([&](Index at) { kept += target.get(at) != kIgnored ? 1 : 0; });
    if (kept == 0 && spec.weight_size == 0) expected.loss.value = std::nan("");
    target.for_each([&](Index at) {
      if (target.get(at) != kIgnored)
        add_token(expected, at, spec.weight_size != 0 ? weights.get(at) / kDivisor : 1 / kept);
    });
    return expected;
  }

  void add_token(Expected& expected, Index at, double factor) const {
    const std::vector<double> row = logits(at.column);
    const auto token = static_cast<std::size_t>(at.column);
    const auto own = static_cast<std::size_t>(target.get(at));
    const auto columns = static_cast<std::size_t>(spec.columns);
    const double largest = std::ranges::max(row);
    const double even = spec.label_smoothing / static_cast<double>(spec.classes);
    double others = 0;
    for (std::size_t which = 0; which < row.size(); ++which)
      others += which == own ? 0 : std::exp(row[which] - largest);
    const double total = others + std::exp(row[own] - largest);
    const double log_total = row[own] == largest ? std::log1p(others) : std::log(total);
    for (std::size_t which = 0; which < row.size(); ++which) {
      const double share = even + (which == own ? 1 - spec.label_smoothing : 0);
      const double term = share == 0 ? 0 : share * (largest - row[which] + log_total);
      expected.losses[token].add(term, term);
      expected.loss.add(factor * term, factor * term);

      const double probability = which == own ? -others / total : std::exp(row[which] - largest) / total;
      const double smoothing = (which == own ? spec.label_smoothing : 0) - even;
      const double slope = spec.softcap ? 1 - std::pow(row[which] / *spec.softcap, 2) : 1;
      const double entry = factor * spec.logit_scale * (probability + smoothing) * slope;
      // Near the cap, the slope's error is not relative to the slope.
      const double size =
          factor * spec.logit_scale * (std::abs(probability) + std::abs(smoothing)) * std::max(slope, 0.1);
      expected.bias[which].add(entry, size);
      for (std::size_t column = 0; column < columns; ++column) {
        const double of_x = x_values_[token * columns + column];
        const double of_weight = weight_values_[which * columns + column];
        expected.x[token * columns + column].add(entry * of_weight, size * of_weight);
        expected.weight[which * columns + column].add(entry * of_x, size * of_x);
      }
    }
  }

  std::vector<double> x_values_;
  std::vector<double> weight_values_;
};

class HeadLoss : public OnTarget {
 protected:
  static testing::AssertionResult passes(const LossCase& spec) { return LossTrial(device(), spec).passes(); }

  /// With classes enough for the fused softmax, and with too few.
  static void expect_both(
      LossCase spec, const std::function<void(LossTrial&)>& change = [](LossTrial&) {}) {
    for (const std::int64_t classes : {spec.classes, kFewClasses}) {
      spec.classes = classes;
      LossTrial trial(device(), spec);
      change(trial);
      EXPECT_TRUE(trial.passes()) << "with " << classes << " classes";
    }
  }
};
RADDLE_ON(Cpu, HeadLoss, unforced(Device::cpu()));
RADDLE_ON(Sim, HeadLoss, unforced(Device::sim()));
RADDLE_ON(Cuda, HeadLoss, unforced(Device::cuda()));

TEST_P(HeadLoss, TakesTheMeanOrAWeightedSum) {
  expect_both({});
  expect_both({.logit_scale = -0.5, .weight_size = 2});
  expect_both({.frozen = true});
}

TEST_P(HeadLoss, FusesOnlyWhereThatIsFasterAndAFrozenHeadCostsNothing) {
  if (on(Device::cpu()) || !hopper()) GTEST_SKIP() << "only sm_90 fuses";
  const auto plan = [](const LossCase& spec) { return LossTrial(device(), spec).plan(); };
  const auto fused = HasSubstr("softmax_exponentials");
  EXPECT_THAT(plan({}), testing::AllOf(fused, HasSubstr("loss_scatter"), Not(HasSubstr("repack"))));
  EXPECT_THAT(plan({.classes = kFewClasses}), Not(fused));
  EXPECT_THAT(plan({.label_smoothing = 0.125}), Not(fused));
  EXPECT_THAT(plan({.frozen = true}), testing::AllOf(fused, Not(HasSubstr("loss_scatter")), Not(HasSubstr("_cbf16"))));
}

TEST_P(HeadLoss, CapsAndSmooths) {
  expect_both({.logit_scale = 2, .softcap = 8});
  EXPECT_TRUE(passes({.label_smoothing = 0.125}));
  EXPECT_TRUE(passes({.classes = kFewClasses, .softcap = 3, .label_smoothing = 1}));
}

TEST_P(HeadLoss, TakesLogitsOfAnyMagnitude) {
  for (const float scale : {16.0F, 0x1p11F, 0x1p97F}) expect_both({.logit_scale = scale});
  // exp(z - target's z) is up to e^30, which leaves the factor little range.
  expect_both({.logit_scale = 2, .weight_size = 0x1p-90});
}

TEST_P(HeadLoss, TakesClassesThatABiasRulesOut) {
  expect_both({}, [](LossTrial& trial) {
    trial.bias.for_each([&](Index at) {
      if (at.column >= 8 && at.column < 290) trial.bias.set(at, -kInfinity);
    });
    trial.target.for_each(
        [&](Index at) { trial.target.set(at, at.column == 5 ? 8 : static_cast<double>(at.column % 8)); });
  });
}

TEST_P(HeadLoss, IgnoresEveryTarget) {
  for (const double weight_size : {0, 1}) {
    expect_both({.weight_size = weight_size}, [](LossTrial& trial) { trial.target.fill(kIgnored); });
  }
}

TEST_P(HeadLoss, GivesNaNForATargetOutsideTheVocabulary) {
  for (const std::int64_t classes : {LossCase().classes, kFewClasses}) {
    for (const double bad : {static_cast<double>(classes), -1.0, 0x1p32, -0x1p62}) {
      LossTrial trial(device(), {.tokens = 16, .classes = classes});
      trial.target.set({0, 0, 1}, bad);
      trial.run();
      EXPECT_TRUE(std::isnan(trial.loss.get({})));
      trial.token_losses.for_each([&](Index at) { EXPECT_EQ(std::isnan(trial.token_losses.get(at)), at.column == 1); });
      trial.x_gradient.for_each([&](Index at) { EXPECT_EQ(std::isnan(trial.x_gradient.get(at)), at.row == 1); });
      EXPECT_TRUE(trial.weight_gradient.padding_intact() && trial.bias_gradient.padding_intact());
    }
  }
}

TEST_P(HeadLoss, TakesEmptyAndSingleExtents) {
  expect_both({.tokens = 0});
  expect_both({.tokens = 1});
  EXPECT_TRUE(passes({.classes = 1}));
  EXPECT_TRUE(passes({.columns = 0}));
}

TEST_P(HeadLoss, TakesAnyStrides) {
  EXPECT_TRUE(passes({.tokens = 32, .columns = 19, .storage = {.offset = 1, .packed = true}}));
  EXPECT_TRUE(passes({.tokens = 32, .columns = 19, .storage = {.order = Order::column, .step = -2}}));
}

TEST_P(HeadLoss, TakesEveryType) {
  for (const DType type : {DType::f16, DType::f32}) {
    EXPECT_TRUE(passes({.tokens = 16, .classes = kFewClasses, .storage = {type}, .weight_size = 256}));
  }
}

TEST_P(HeadLoss, SumsAFrequentTargetOverManyTokensInF32) {
  EXPECT_TRUE(passes({.tokens = 1100, .columns = 8, .classes = 24, .chunk_tokens = 1100}));
}

TEST_P(HeadLoss, SplitsWideTokensIntoStrips) {
  EXPECT_TRUE(passes({.tokens = 8, .columns = 2056, .classes = 24, .logit_scale = 0.125}));
}

TEST_P(HeadLoss, GivesTheSameBitsOverManyTilesAndChunks) {
  if (!on(Device::cuda())) GTEST_SKIP() << "too large without a GPU";
  for (const int sm_limit : {0, 7}) {
    LossTrial trial(device(), {.tokens = 700,
                               .columns = 136,
                               .classes = 5003,
                               .chunk_tokens = 256,
                               .logit_scale = 0.5,
                               .options = {.sm_limit = sm_limit}});
    EXPECT_TRUE(trial.passes());
    for (int repeat = 0; repeat < 100; ++repeat) {
      linear_cross_entropy(trial.x.view(), trial.head(), trial.entropy(), trial.results(), trial.spec.options);
      ASSERT_TRUE(trial.loss.unchanged() && trial.x_gradient.unchanged() && trial.weight_gradient.unchanged());
    }
  }
}

TEST(HeadLossPlan, TheWorkspaceIsLittleMoreThanOneChunksLogits) {
  const auto megabytes = [](std::int64_t tokens, std::int64_t columns, std::int64_t classes) {
    const Device sim = Device::sim();
    const View x(nullptr, DType::bf16, {tokens, columns}, {columns, 1}, sim);
    const View weight(nullptr, DType::bf16, {classes, columns}, {columns, 1}, sim);
    const View target(nullptr, DType::i64, {tokens}, {1}, sim);
    const auto call = detail::validate_loss(x, {weight}, {target}, {.x_gradient = x, .weight_gradient = weight}, {});
    return detail::plan_of(call, {})->workspace_bytes >> 20;
  };
  EXPECT_LT(megabytes(8192, 4096, 128256), 501 + 24);
  EXPECT_LT(megabytes(16384, 1024, 151936), 297 + 24);
}

TEST(HeadLossPlan, ARefusalNamesTheArgument) {
  LossTrial trial(Device::cpu(), {.tokens = 8, .classes = 5});
  const auto expect = [&](const char* words, const std::function<void(Head&, CrossEntropy&, LossResults&)>& change) {
    Head head = trial.head();
    CrossEntropy entropy = trial.entropy();
    LossResults results = trial.results();
    change(head, entropy, results);
    EXPECT_THAT([&] { linear_cross_entropy(trial.x.view(), head, entropy, results); },
                testing::ThrowsMessage<Error>(HasSubstr(std::string("linear_cross_entropy: ") + words)));
  };
  expect("weight is 5x39, but with x of 8x40 and 5 classes it must be 5x40",
         [](Head& head, auto&, auto&) { --head.weight.shape[1]; });
  expect("weight is f16, but it must be bf16", [](Head& head, auto&, auto&) { head.weight.dtype = DType::f16; });
  expect("weight is 0x40", [](Head& head, auto&, auto&) { head.weight.shape[0] = 0; });
  expect("softcap is 0", [](Head& head, auto&, auto&) { head.softcap = 0; });
  expect("logit_scale is inf", [](Head& head, auto&, auto&) { head.logit_scale = static_cast<float>(kInfinity); });
  expect("target is f32", [&](auto&, CrossEntropy& entropy, auto&) { entropy.target = row_of(trial.weights); });
  expect("label_smoothing is 2", [](auto&, CrossEntropy& entropy, auto&) { entropy.label_smoothing = 2; });
  expect("chunk_tokens is -1", [](auto&, CrossEntropy& entropy, auto&) { entropy.chunk_tokens = -1; });
  expect("loss has rank 2", [&](auto&, auto&, LossResults& results) { results.loss = trial.loss.view(); });
  expect("x_gradient (", [&](auto&, auto&, LossResults& results) { results.x_gradient = trial.x.view(); });
}

}  // namespace
}  // namespace raddle::test
