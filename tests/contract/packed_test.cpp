// Packed weights: packing, expanding, and the linear layer in both passes.
#include <gmock/gmock.h>

#include <cmath>

#include "src/ops/packed/linear.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/packed_trial.hpp"

namespace raddle::test {
namespace {

using testing::HasSubstr;

struct LinearCase {
  PackedLayout layout{.rows = 200, .columns = 384};
  std::int64_t tokens = 5;
  Storage x{};
  Storage out{};
  bool has_bias = false;
  Options options{};
};

class LinearTrial {
 public:
  LinearTrial(Device device, LinearCase given)
      : spec(std::move(given)),
        weight(device, spec.layout),
        x(device, spec.x, {0, spec.tokens, spec.layout.columns}),
        bias(device, {DType::f32}, {0, 1, spec.layout.rows}),
        out(device, with_type(spec.out, spec.x.dtype), {0, spec.tokens, spec.layout.rows}) {
    if (device == Device::cpu()) spec.options = {};
    std::mt19937 random(2);
    std::normal_distribution<double> normal;
    for (Tensor* tensor : {&x, &bias}) tensor->for_each([&](Index at) { tensor->set(at, normal(random)); });
    for (Tensor* tensor : {&x, &bias, &out}) tensor->upload();
  }

  void run() {
    linear(x.view(), weight.packed, out.view(), bias_view(), spec.options);
    out.download();
  }

  [[nodiscard]] std::shared_ptr<const detail::Plan> plan() const {
    return detail::plan_of(
        detail::validate_linear(false, x.view(), weight.packed, out.view(), bias_view(), spec.options), spec.options);
  }
  [[nodiscard]] bool expands() const {
    return std::ranges::any_of(plan()->launches,
                               [](const detail::Launch& launch) { return launch.purpose.starts_with("expands"); });
  }

  /// Beside the rounded weights, only the sums in f32 and the result may round.
  testing::AssertionResult passes() {
    run();
    if (!out.padding_intact()) return testing::AssertionFailure() << "it wrote outside of out";
    const double half_step = spec.x.dtype == DType::bf16 ? 0x1p-8 : spec.x.dtype == DType::f16 ? 0x1p-11 : 0x1p-24;
    std::vector<double> row(static_cast<std::size_t>(spec.layout.columns));
    for (std::int64_t n = 0; n < spec.layout.rows; ++n) {
      for (std::int64_t k = 0; double& value : row) value = weight.value({0, n, k++}, spec.x.dtype);
      for (std::int64_t token = 0; token < spec.tokens; ++token) {
        double sum = spec.has_bias ? bias.get({0, 0, n}) : 0;
        double magnitude = std::abs(sum);
        for (std::int64_t k = 0; const double value : row) {
          const double term = x.get({0, token, k++}) * value;
          sum += term;
          magnitude += std::abs(term);
        }
        const double found = out.get({0, token, n});
        if (std::abs(found - sum) <= half_step * std::abs(sum) + 0x1p-20 * magnitude) continue;
        return testing::AssertionFailure() << "token " << token << " has " << found << " for " << sum << " in column "
                                           << n << ", from " << plan()->main_kernel;
      }
    }
    return testing::AssertionSuccess();
  }

  LinearCase spec;
  RandomWeight weight;
  Tensor x;
  Tensor bias;
  Tensor out;

 private:
  static Storage with_type(Storage storage, DType type) {
    storage.dtype = type;
    return storage;
  }
  [[nodiscard]] std::optional<ConstView> bias_view() const {
    if (!spec.has_bias) return std::nullopt;
    return ConstView(bias.view().data, DType::f32, {spec.layout.rows}, {1}, bias.view().device);
  }
};

PackedLayout coded(WeightFormat format, std::int64_t group_size, ScaleType scale_type, std::int64_t columns = 384) {
  return {.format = format, .rows = 200, .columns = columns, .group_size = group_size, .scale_type = scale_type};
}
PackedLayout with(PackedLayout layout, bool PackedLayout::*flag) {
  layout.*flag = true;
  return layout;
}
PackedLayout in_blocks(std::int64_t columns) {
  PackedLayout layout = coded(WeightFormat::fp8, 128, ScaleType::f32, columns);
  layout.group_rows = 128;
  return layout;
}

/// Between them they take every decoder, type of scale and way of applying one.
std::vector<std::pair<PackedLayout, DType>> codings() {
  using enum WeightFormat;
  constexpr auto kZeros = &PackedLayout::has_zeros;
  constexpr auto kGlobal = &PackedLayout::has_global_scale;
  return {{coded(int4, 128, ScaleType::bf16), DType::bf16},
          {with(coded(int4, 32, ScaleType::f16, 160), kZeros), DType::bf16},
          {with(coded(int4, 256, ScaleType::f16, 512), kZeros), DType::f16},
          {with(coded(int8, 200, ScaleType::bf16, 200), kZeros), DType::bf16},
          {coded(int8, 64, ScaleType::f16, 192), DType::f16},
          {in_blocks(264), DType::bf16},
          {coded(mxfp4, 32, ScaleType::e8m0, 320), DType::bf16},
          {coded(mxfp4, 32, ScaleType::e8m0, 96), DType::f16},
          {with(coded(nvfp4, 16, ScaleType::e4m3, 208), kGlobal), DType::bf16},
          {with(coded(nvfp4, 16, ScaleType::e4m3, 48), kGlobal), DType::f16},
          {coded(nf4, 64, ScaleType::f32, 192), DType::bf16}};
}

class Packed : public OnTarget {
 protected:
  static bool decodes() { return !on(Device::cpu()) && hopper(); }

  static void expect_decoded(const LinearCase& spec) {
    if (!on(Device::cpu()) && !hopper() && !spec.options.kernel.empty()) return;
    LinearTrial trial(device(), spec);
    EXPECT_TRUE(trial.passes());
    EXPECT_FALSE(decodes() && trial.expands()) << trial.plan()->main_kernel;
  }
};
RADDLE_ON(Cpu, Packed, unforced(Device::cpu()));
RADDLE_ON(Sim, Packed, unforced(Device::sim()));
RADDLE_ON(Cuda, Packed, unforced(Device::cuda()));

TEST_P(Packed, UnpacksAndExpandsToWhatWasPacked) {
  auto layouts = codings();
  layouts.emplace_back(with(with(coded(WeightFormat::int4, 12, ScaleType::f32, 132), &PackedLayout::has_order),
                            &PackedLayout::has_zeros),
                       DType::f32);
  layouts.emplace_back(with(coded(WeightFormat::int8, 7, ScaleType::f16, 0), &PackedLayout::has_global_scale),
                       DType::f32);
  for (auto& [layout, type] : layouts) {
    layout.matrices = 2;
    layout.rows = 137;
    RandomWeight weight(device(), layout);
    RandomWeight other(device(), layout, 1, 2);
    unpack_weight(weight.packed, other.parts());
    const auto expect_same = [](bool is_there, const Tensor& given, Tensor& found) {
      found.download();
      EXPECT_TRUE(!is_there || given.image() == found.image());
    };
    expect_same(true, weight.codes, other.codes);
    expect_same(true, weight.scales, other.scales);
    expect_same(layout.has_zeros, weight.zeros, other.zeros);
    expect_same(layout.has_global_scale, weight.global_scale, other.global_scale);
    expect_same(layout.has_order, weight.order, other.order);
    EXPECT_TRUE(weight.has_intact_guards());

    Tensor out(device(), {type, type == DType::f16 ? Order::column : Order::row}, weight.codes.extents());
    out.upload();
    dequantize(weight.packed, out.view());
    out.download();
    int wrong = 0;
    out.for_each([&](Index at) { wrong += out.get(at) == rounded(out.view().dtype, weight.value(at)) ? 0 : 1; });
    EXPECT_EQ(wrong, 0) << detail::name_of(layout.format);
    EXPECT_TRUE(out.padding_intact());
  }
}

TEST_P(Packed, DecodesEveryFormatWithoutAnotherRounding) {
  for (const auto& [layout, type] : codings())
    expect_decoded({.layout = layout, .x = {type}, .options = {.kernel = "_128x8x", .schedule = {Split::none}}});
}

TEST_P(Packed, RunsEveryShapeOfTile) {
  const PackedLayout layout{.rows = 264, .columns = 512};
  for (const auto& [kernel, tokens] :
       {std::pair{"_256x16x", 21}, {"_192x64x", 70}, {"_128x128x", 150}, {"_128x200to256x", 230}})
    expect_decoded(
        {.layout = layout, .tokens = tokens, .has_bias = true, .options = {.sm_limit = 2, .kernel = kernel}});
}

TEST_P(Packed, SplitsKInEveryWay) {
  const PackedLayout layout =
      with(coded(WeightFormat::nvfp4, 16, ScaleType::e4m3, 832), &PackedLayout::has_global_scale);
  for (const Split split : {Split::serial, Split::parallel, Split::cluster})
    expect_decoded({.layout = layout, .options = {.kernel = "_128x8x", .schedule = {split, 3}}});
  expect_decoded({.layout = layout, .options = {.sm_limit = 3, .kernel = "_128x8x", .schedule = {Split::stream_k}}});
}

TEST_P(Packed, TakesAnySizeAndStrides) {
  for (const std::int64_t rows : {1, 63, 131}) {
    expect_decoded({.layout = {.rows = rows, .columns = 77, .group_size = 77},
                    .tokens = rows == 1 ? 1 : 3,
                    .x = {.order = Order::column, .offset = 1},
                    .out = {.offset = 1, .packed = true},
                    .options = {.kernel = "_128x8x"}});
  }
  EXPECT_TRUE(LinearTrial(device(), {.layout = {.rows = 40}, .has_bias = true}).passes());  // K is 0
  EXPECT_TRUE(LinearTrial(device(), {.layout = {.columns = 128}}).passes());
  EXPECT_TRUE(LinearTrial(device(), {.tokens = 0}).passes());
}

TEST_P(Packed, TakesScatteredGroups) {
  expect_decoded({.layout = with(coded(WeightFormat::int4, 128, ScaleType::bf16), &PackedLayout::has_order),
                  .x = {.step = 2},
                  .options = {.kernel = "_128x8x"}});
}

TEST_P(Packed, ExpandsWhatItCannotDecode) {
  const PackedLayout nvfp4 = with(coded(WeightFormat::nvfp4, 16, ScaleType::e4m3), &PackedLayout::has_global_scale);
  std::vector<LinearCase> cases{{.layout = coded(WeightFormat::int4, 48, ScaleType::bf16)},
                                {.layout = nvfp4, .x = {DType::f32}}};
  if (on(Device::sim())) cases.push_back({.layout = nvfp4, .has_bias = true, .options = {.arch = 80}});
  for (const LinearCase& spec : cases) {
    LinearTrial trial(device(), spec);
    EXPECT_TRUE(trial.passes());
    EXPECT_TRUE(on(Device::cpu()) || trial.expands());
  }
}

TEST_P(Packed, ARowsBitsDoNotDependOnTheBatch) {
  const PackedLayout layout{.rows = 328, .columns = 896};
  LinearTrial one(device(), {.layout = layout, .tokens = 1, .options = {.batch_invariant = true}});
  LinearTrial many(device(), {.layout = layout, .tokens = 257, .options = {.sm_limit = 7, .batch_invariant = true}});
  one.x.for_each([&](Index at) { many.x.set({0, 200, at.column}, one.x.get(at)); });
  many.x.upload();
  one.run();
  many.run();
  one.out.for_each([&](Index at) { EXPECT_EQ(one.out.get(at), many.out.get({0, 200, at.column})); });
}

TEST_P(Packed, TheBackwardPassMultipliesByTheExpandedWeight) {
  LinearTrial trial(device(),
                    {.layout = with(with(coded(WeightFormat::int4, 64, ScaleType::f16), &PackedLayout::has_order),
                                    &PackedLayout::has_global_scale)});
  trial.out.for_each([&](Index at) { trial.out.set(at, at.column == 37 * at.row ? 2 : 0); });
  trial.out.upload();
  linear_backward(trial.out.view(), trial.weight.packed, trial.x.view());
  trial.x.download();
  trial.x.for_each([&](Index at) {
    ASSERT_EQ(trial.x.get(at), 2 * rounded(DType::bf16, trial.weight.value({0, 37 * at.row, at.column})));
  });
  EXPECT_TRUE(trial.x.padding_intact());
}

TEST_P(Packed, RefusesByNameBeforeItWrites) {
  LinearTrial trial(device(), {});
  const auto refusal = [&](auto change) -> std::string {
    PackedWeight weight = trial.weight.packed;
    View out = trial.out.view();
    change(weight, out);
    try {
      linear(trial.x.view(), weight, out);
    } catch (const Error& error) {
      return error.what();
    }
    return "it ran";
  };
  EXPECT_EQ(refusal([](auto& weight, auto&) { weight.layout.columns = 256; }),
            "linear: x is 5x384, but with 5 tokens and a weight of 200x256 it must be 5x256");
  EXPECT_THAT(refusal([](auto& weight, auto&) { weight.layout.matrices = 2; }), HasSubstr("it must have one"));
  EXPECT_THAT(refusal([](auto& weight, auto&) { weight.layout.group_size = 0; }), HasSubstr("group_size is 0"));
  EXPECT_THAT(refusal([](auto& weight, auto&) { weight.layout.group_rows = 128; }), HasSubstr("or for fp8 128"));
  EXPECT_THAT(refusal([](auto& weight, auto&) { weight.layout.rows = weight.layout.columns = INT32_MAX; }),
              HasSubstr("the limit is 2^39"));
  EXPECT_THAT(refusal([](auto& weight, auto&) { weight.data = nullptr; }), HasSubstr("weight's pointer is null"));
  EXPECT_THAT(refusal([&](auto& weight, auto&) { weight.data = trial.weight.memory.data() + 8; }),
              HasSubstr("16 bytes"));
  EXPECT_THAT(refusal([&](auto&, auto& out) { out.data = trial.weight.memory.data(); }), HasSubstr("overlaps weight"));
  EXPECT_TRUE(trial.out.unchanged());
}

}  // namespace
}  // namespace raddle::test
