// fp8 products: every recipe, order and schedule, and how sums are kept.
#include <cmath>
#include <cstring>

#include "kernels/gemm/names.hpp"
#include "src/ops/gemm/lower.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"

namespace raddle::test {
namespace {

constexpr Storage kByRows{DType::e4m3};
constexpr Storage kByColumns{DType::e4m3, Order::column};

/// The widest tile, which is promoted in two chunks; and swapped, with tokens along a dynamic width.
std::vector<Target> fp8_families(Device device) {
  return {{device, "wide", "cooperative_128x256x128_2x1_*_ab_"},
          {device, "swapped", "cooperative_256x72to128x128_1x2_*_ba_"}};
}

Case scaled(Recipe recipe, Case spec) {
  if (!detail::is_fp8(spec.a.dtype)) spec.a.dtype = DType::e4m3;
  if (!detail::is_fp8(spec.b.dtype)) spec.b.dtype = DType::e4m3;
  if (!spec.scales) spec.scales.emplace();
  spec.scales->recipe = recipe;
  return spec;
}

class Fp8 : public OnTarget {};
RADDLE_ON(Cpu, Fp8, unforced(Device::cpu()));
RADDLE_ON(Sim, Fp8, fp8_families(Device::sim()));
RADDLE_ON(Cuda, Fp8, fp8_families(Device::cuda()));

TEST_P(Fp8, ScalesATensorOrEachRowAndColumn) {
  EXPECT_TRUE(passes(scaled(Recipe::tensor, {.m = 200, .n = 264, .k = 328, .alpha = 0.5})));
  EXPECT_TRUE(passes(scaled(Recipe::row, {.m = 200, .n = 264, .k = 328, .alpha = 0.5})));
  EXPECT_TRUE(passes(scaled(Recipe::tensor, {.m = 9, .n = 24, .k = 130, .batch = 3}))) << "a scale for each matrix";
}

TEST_P(Fp8, ReadsTheStridesOfBlockScalesAndTakesShortLastBlocks) {
  for (const Storage& storage :
       {Storage{.packed = true}, Storage{.order = Order::column}, Storage{.offset = 1, .step = -2}}) {
    EXPECT_TRUE(
        passes(scaled(Recipe::block, {.m = 70, .n = 576, .k = 640, .scales = ScaleCase{{}, storage, storage}})));
  }
  EXPECT_TRUE(passes(scaled(Recipe::block, {.m = 131, .n = 132, .k = 129, .batch = 2})));
  EXPECT_TRUE(passes(scaled(Recipe::block_1d, {.m = 270, .n = 260, .k = 300})));
}

TEST_P(Fp8, EverySplitAddsUpBlocksWithTheirOwnScales) {
  for (const Schedule& schedule : {Schedule{Split::serial, 3}, Schedule{Split::parallel, 2},
                                   Schedule{Split::cluster, 2}, Schedule{Split::stream_k}, Schedule{Split::hybrid}}) {
    if (on(Device::cpu())) GTEST_SKIP() << "no schedules";
    const Options options{.kernel = kernel_for(schedule.split, GetParam().kernel), .schedule = schedule};
    EXPECT_TRUE(passes(scaled(Recipe::block, {.m = 260, .n = 260, .k = 600, .options = options})));
  }
}

TEST_P(Fp8, KOfZeroReadsNeitherOperandsNorScales) {
  Trial empty = trial(scaled(Recipe::row, {.m = 40, .n = 40, .k = 0}));
  empty.scales.value().a.fill(NAN);
  EXPECT_TRUE(empty.passes());
}

TEST_P(Fp8, AccumulatesAccuratelyByDefault) {
  Trial sums = trial(scaled(Recipe::tensor, {.m = 8, .n = 8, .k = 16384}));
  const auto value = [](std::int64_t k) { return k == 0 ? 256 : k < 128 ? 0 : 1; };
  sums.a.for_each([&](Index at) { sums.a.set(at, value(at.column)); });
  sums.b.for_each([&](Index at) { sums.b.set(at, value(at.row)); });
  sums.scales.value().a.fill(1);
  sums.scales.value().b.fill(1);
  if (!on(Device::cpu())) sums.spec.options.schedule.split = Split::none;
  EXPECT_TRUE(sums.passes());
  EXPECT_EQ(sums.d.get({0, 7, 7}), 81792);
  if (GetParam().name != "wide") return;
  sums.spec.options.fast_accum = true;
  EXPECT_FALSE(sums.passes());
  EXPECT_LT(sums.d.get({0, 7, 7}), 70000) << "the tensor cores alone lose the ones";
}

class Fp8Unforced : public OnTarget {};
RADDLE_ON(Cpu, Fp8Unforced, unforced(Device::cpu()));
RADDLE_ON(Sim, Fp8Unforced, unforced(Device::sim()));
RADDLE_ON(Cuda, Fp8Unforced, unforced(Device::cuda()));

TEST_P(Fp8Unforced, PairsTheTwoTypesEitherWay) {
  const Storage wide{DType::e5m2};
  for (const bool fast : {false, true}) {
    Trial mixed = trial(scaled(Recipe::row, with_addends({.m = 24,
                                                          .n = 200,
                                                          .k = 272,
                                                          .a = fast ? kByRows : wide,
                                                          .b = fast ? wide : kByColumns,
                                                          .d = {DType::bf16},
                                                          .activation = Activation::relu,
                                                          .options = {.fast_accum = fast}})));
    (fast ? mixed.b : mixed.a).set({}, 1024);  // past e4m3's range
    EXPECT_TRUE(mixed.passes());
  }
}

TEST_P(Fp8Unforced, AnFp8OutputIsScaledAndSaturatesAndItsAmaxIsNot) {
  for (const Storage& d : {kByRows, Storage{DType::e5m2, Order::column, 1}}) {
    EXPECT_TRUE(passes(
        scaled(Recipe::row,
               {.m = 150, .n = 144, .k = 200, .d = d, .scalars_on_device = true, .output_scale = 2, .amax = true})));
  }
  EXPECT_TRUE(passes(scaled(Recipe::row, {.m = 0, .n = 144, .k = 200, .amax = true})));
}

TEST_P(Fp8Unforced, AnFp8OutputShowsInfinityAndSaturatesOnlyWhatIsFinite) {
  struct Setting {
    double scale;
    float output_scale;
    double expected;
    double amax;
  };
  for (const auto& [scale, output_scale, expected, amax] : {Setting{INFINITY, 1, NAN, INFINITY},
                                                            {-INFINITY, 1, NAN, INFINITY},
                                                            {NAN, 1, NAN, NAN},
                                                            {1, INFINITY, NAN, 200},
                                                            {0x1p100, 0x1p100F, 448, 200 * 0x1p100},
                                                            {-4, 1, -448, 800}}) {
    Trial call = trial(scaled(Recipe::row, {.m = 150, .n = 144, .k = 200, .d = kByRows, .output_scale = output_scale}));
    for (Tensor* ones : {&call.a, &call.b, &call.scales.value().b}) ones->fill(1);
    call.scales.value().a.fill(scale);
    Tensor largest(device(), {DType::f32}, {0, 1, 1});
    call.d.fill(0);
    call.upload();
    Epilogue epilogue = call.epilogue();
    epilogue.amax = static_cast<float*>(largest.view().data);
    largest.upload();
    gemm(call.a.view(), call.b.view(), call.d.view(), epilogue);
    call.d.download();
    largest.download();
    EXPECT_TRUE(holds(call.d, [value = expected](Index) { return value; })) << scale << ", " << output_scale;
    EXPECT_TRUE(holds(largest, [value = amax](Index) { return value; })) << scale << ", " << output_scale;
  }
}

TEST_P(Fp8Unforced, AmaxSeesOnlyFinishedSums) {
  if (on(Device::cpu())) GTEST_SKIP() << "no schedules";
  for (const Split split : {Split::serial, Split::parallel, Split::cluster}) {
    const Options options{.kernel = "cooperative_64x32x128_1x1_*_ab_", .schedule = {split, 3}};
    EXPECT_TRUE(passes(scaled(Recipe::tensor, {.m = 70, .n = 40, .k = 900, .options = options, .amax = true})));
  }
}

TEST_P(Fp8Unforced, ALoneConsumerPromotesAheadAndKeepsTheBits) {
  if (on(Device::cpu())) GTEST_SKIP() << "no kernels";
  for (const std::int64_t k : {100, 384, 2900}) {
    const auto bits_of = [k](const char* kernel) {
      const Options options{.kernel = kernel, .schedule = {Split::none}};
      Trial product = trial(scaled(Recipe::block, {.m = 70, .n = 168, .k = k, .options = options}));
      EXPECT_TRUE(product.passes()) << kernel << " at a K of " << k;
      return product.d.image();
    };
    EXPECT_EQ(bits_of("cooperative_64x32x256_1x1_*_ab_"), bits_of("cooperative_128x256x128_2x1_*_ab_"));
  }
}

TEST_P(Fp8Unforced, StorageOrderNeverChangesTheBits) {
  const auto bits_of = [&](const Storage& a, const Storage& b, Order d) {
    Trial product = trial(scaled(
        Recipe::block, {.m = 40, .n = 136, .k = 2100, .a = a, .b = b, .d = {DType::f32, d}, .values = Values::reals}));
    product.upload();
    product.launch({});
    product.d.download();
    std::vector<double> values;
    product.d.for_each([&](Index at) { values.push_back(product.d.get(at)); });
    return values;
  };
  const std::vector<double> expected = bits_of(kByRows, kByColumns, Order::row);
  ASSERT_TRUE(std::isnormal(expected.back()));
  EXPECT_EQ(bits_of(kByRows, kByRows, Order::row), expected);
  EXPECT_EQ(bits_of(kByColumns, kByColumns, Order::column), expected);
  EXPECT_EQ(bits_of(kByColumns, kByRows, Order::row), expected);
  EXPECT_EQ(bits_of({.dtype = DType::e4m3, .offset = 3, .packed = true}, kByColumns, Order::row), expected);
}

TEST_P(Fp8Unforced, RefusesWhatDoesNotGoTogether) {
  constexpr auto kType = Error::Kind::unsupported_type;
  const Case good = scaled(Recipe::block, {.m = 8, .n = 200, .k = 300});
  Trial wrong = trial(good);
  wrong.scales.emplace(device(), ScaleCase{Recipe::block}, Index{0, 8, 256}, Index{0, 300, 200});
  EXPECT_TRUE(wrong.is_refused(Error::Kind::invalid_argument,
                               "scales.a is 8x2, but under the recipe block for 8x200x300 it must be 8x3"));
  EXPECT_TRUE(trial(with_inputs(DType::bf16, good)).is_refused(kType, "only fp8 operands take it"));
  EXPECT_TRUE(trial({.m = 8, .n = 8, .k = 8, .a = kByRows}).is_refused(kType, "or both be fp8"));
  EXPECT_TRUE(trial({.m = 8, .n = 8, .k = 8, .d = kByRows}).is_refused(kType, "fp8 for fp8 ones"));
  EXPECT_TRUE(
      trial(scaled(Recipe::row, {.m = 8, .n = 8, .k = 8, .output_scale = 2})).is_refused(kType, "only an fp8 D"));
  if (!on(Device::sim())) return;
  EXPECT_TRUE(trial(scaled(Recipe::row, {.m = 8, .n = 8, .k = 8, .options = {.arch = 89}}))
                  .is_refused(Error::Kind::no_kernel, "need sm_90"));
}

class Fp8Groups : public OnTarget {
 protected:
  static GroupedTrial grouped(Recipe recipe, GroupedCase spec) {
    spec.a.dtype = spec.b.dtype = DType::e4m3;
    spec.d.dtype = DType::f32;
    spec.scales = ScaleCase{recipe};
    if (!on(Device::cpu()))
      spec.options.kernel = spec.form == Form::depth ? "128x256x128_2x1_*_ab_" : "128x16to192x128_2x1";
    return {device(), std::move(spec)};
  }
};
RADDLE_ON(Cpu, Fp8Groups, unforced(Device::cpu()));
RADDLE_ON(Sim, Fp8Groups, unforced(Device::sim()));
RADDLE_ON(Cuda, Fp8Groups, unforced(Device::cuda()));

TEST_P(Fp8Groups, RowsNeedNoPaddingAndTheTailsScalesNeverLeak) {
  for (const Recipe recipe : {Recipe::block, Recipe::row}) {
    for (const Order order : {Order::column, Order::row}) {
      GroupedTrial rows = grouped(recipe, {.numbers = {1, 127, 150, 0, 3}, .tokens = 300, .b = {.order = order}});
      Tensor& scales = rows.scales.value().a;
      scales.for_each([&](Index at) { scales.set(at, at.row < 281 ? scales.get(at) : NAN); });
      EXPECT_TRUE(rows.passes());
    }
    EXPECT_TRUE(
        grouped(recipe, {.form = Form::masked, .numbers = {40, 0, 7}, .tokens = 40, .b = {.order = Order::column}})
            .passes());
  }
  EXPECT_TRUE(
      grouped(
          Recipe::row,
          {.form = Form::columns, .numbers = {30, 0, 5}, .b = {.order = Order::column}, .d = {.order = Order::column}})
          .passes());
}

TEST_P(Fp8Groups, TokensAlongMEndWithTheirGroupsAndGiveTheSameBits) {
  if (on(Device::cpu())) GTEST_SKIP() << "the cpu has no tiles";
  const auto result = [](GroupedCase spec, const char* kernel) {
    spec.b.order = Order::column;
    spec.n = 264;
    spec.k = 144;
    spec.bias = true;
    GroupedTrial rows = grouped(Recipe::block, spec);
    rows.spec.options.kernel = kernel;
    Tensor& scales = rows.scales.value().a;
    scales.for_each([&](Index at) { scales.set(at, at.row < 211 ? scales.get(at) : NAN); });
    EXPECT_TRUE(rows.passes()) << kernel;
    return rows.d.image();
  };
  for (const GroupedCase& spec : {GroupedCase{.numbers = {1, 200, 0, 10}, .tokens = 220},
                                  GroupedCase{.form = Form::masked, .numbers = {70, 0, 7}, .tokens = 70}}) {
    const auto along_n = result(spec, "128x16to192x128_2x1");
    for (const char* kernel : {"128x256x128_1x2*_ab_", "128x192x128_1x2*_ab_"})
      EXPECT_EQ(result(spec, kernel), along_n) << kernel;
  }
}

TEST_P(Fp8Groups, AWeightGradientPadsItsGroupsInEitherOrder) {
  for (const Order order : {Order::column, Order::row}) {
    EXPECT_TRUE(grouped(Recipe::block_1d, {.form = Form::depth,
                                           .numbers = {0, 162, 0, 1, 128, 83, 0},
                                           .tokens = 400,
                                           .n = 72,
                                           .k = 40,
                                           .a = {.order = order}})
                    .passes());
  }
  EXPECT_TRUE(grouped(Recipe::block_1d, {.form = Form::depth, .numbers = {0, 0}, .n = 72, .k = 40}).passes());
  EXPECT_TRUE(grouped(Recipe::block_1d, {.form = Form::depth,
                                         .numbers = {20, 150, 140, 999},
                                         .kind = Groups::Kind::borders,
                                         .tokens = 300,
                                         .n = 72,
                                         .k = 40,
                                         .ranges = {{20, 150}, {150, 150}, {150, 300}},
                                         .report = 3})
                  .passes());
}

TEST_P(Fp8Groups, AnEmptyGroupsGradientIsZeroWhateverItsScales) {
  GroupedTrial gradient = grouped(
      Recipe::row, {.form = Form::depth, .numbers = {70, 0, 130}, .n = 72, .k = 40, .options = {.fast_accum = true}});
  Tensor& scales = gradient.scales.value().a;
  scales.for_each([&](Index at) { scales.set(at, at.batch == 1 ? NAN : scales.get(at)); });
  EXPECT_TRUE(gradient.passes());
}

}  // namespace
}  // namespace raddle::test
