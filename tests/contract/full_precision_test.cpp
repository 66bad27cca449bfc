// f32 must be f32 in every way that a user can tell, on each kernel that multiplies it. f64 must be f64.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"
#include "tests/support/reference.hpp"

namespace raddle::test {
namespace {

constexpr Storage kF32Rows{DType::f32, Order::row};
constexpr Storage kF32Columns{DType::f32, Order::column};

std::vector<Target> f32_methods(Device device) {
  std::vector<Target> methods{{device, "split", "cooperative_128x64x*_ab_f32split"},
                              {device, "hopper", "cooperative_64x32x*_ab_"},
                              {device, "multistage", "multistage_32x32x*w2x2"},
                              {device, "vector", "vector*_ba_"},
                              {device, "direct", "direct_16x16x*w4x1"}};
  if (device == Device::sim()) methods.push_back({device, "compensated", "sm86_multistage_32x32x"});
  return methods;
}

class F32 : public OnTarget {
 protected:
  /// Of f32 reals, with both operands in rows.
  static Trial reals(std::int64_t m, std::int64_t n, std::int64_t k, Options options = {}) {
    options.arch = GetParam().name == "compensated" ? 86 : 0;
    return trial({.m = m, .n = n, .k = k, .a = kF32Rows, .b = kF32Rows, .values = Values::reals, .options = options});
  }

  static void multiply(Trial& call) {
    call.upload();
    call.launch(call.spec.options);
    call.d.download();
  }
};
RADDLE_ON(Cpu, F32, unforced(Device::cpu()));
RADDLE_ON(Sim, F32, f32_methods(Device::sim()));
RADDLE_ON(Cuda, F32, f32_methods(Device::cuda()));

TEST_P(F32, TheIdentityKeepsEveryBit) {
  constexpr std::int64_t kSide = 72;
  for (const bool on_the_left : {false, true}) {
    Trial call = reals(kSide, kSide, kSide);
    Tensor& given = on_the_left ? call.b : call.a;
    Tensor& identity = on_the_left ? call.a : call.b;
    std::mt19937 random(1);
    given.for_each([&](Index at) {
      // Most lines have no large value, so their sums are never recomputed.
      const bool may_be_large = (on_the_left ? at.column : at.row) < 8;
      const auto exponent = static_cast<std::uint32_t>(random() % 3 == 0 ? 0 : random() % (may_be_large ? 255 : 220));
      given.set(at, std::bit_cast<float>((static_cast<std::uint32_t>(random()) & 0x807fffffU) | exponent << 23));
      identity.set(at, at.row == at.column ? 1 : 0);
    });
    given.set({0, 0, 1}, FLT_MAX);
    given.set({0, 1, 0}, -FLT_MAX);
    given.set({0, 1, 1}, FLT_TRUE_MIN);
    given.set({0, 40, 41}, -FLT_TRUE_MIN);
    given.set({0, 41, 40}, std::nextafter(2.0F, 0.0F));
    multiply(call);
    EXPECT_TRUE(holds(call.d, [&](Index at) { return given.get(at); }));
  }
}

TEST_P(F32, InfinitiesAndNansAreWhereIeeePutsThemAndChangeNoOtherBit) {
  for (const Schedule schedule : {Schedule{}, Schedule{Split::serial, 2}}) {
    const bool splits = !on(Device::cpu()) && GetParam().name != "vector" && GetParam().name != "direct";
    if (!splits && schedule != Schedule{}) continue;
    Trial call = reals(70, 72, 100, {.schedule = schedule});
    call.b.set({0, 3, 5}, 0);             // infinity times 0
    call.b.set({0, 3, 6}, 1);             // its lower parts are 0
    call.b.set({0, 3, 7}, FLT_TRUE_MIN);  // which is not 0
    multiply(call);
    const Tensor finite = call.d;
    call.a.set({0, 2, 3}, INFINITY);
    call.a.set({0, 20, 3}, INFINITY);
    call.a.set({0, 20, 99}, -INFINITY);
    call.a.set({0, 69, 50}, NAN);
    call.b.set({0, 98, 69}, -INFINITY);
    multiply(call);
    const Sums sums = reference_sums(call.a, call.b, 0, false, false);
    EXPECT_TRUE(holds(call.d, [&](Index at) {
      const double sum = sums.values[static_cast<std::size_t>(at.row * 72 + at.column)];
      return std::isfinite(sum) ? finite.get(at) : sum;
    }));
  }
}

TEST_P(F32, KeepsItsPrecisionAtBothEndsOfItsRange) {
  for (const auto& [a_scale, b_scale] : {std::pair{0x1p-130, 0x1p100}, {0x1p126, 0x1p-120}, {0x1p60, 0x1p62}}) {
    Trial call = reals(20, 24, 64);
    call.a.for_each([&, scale = a_scale](Index at) { call.a.set(at, call.a.get(at) * scale); });
    call.b.for_each([&, scale = b_scale](Index at) { call.b.set(at, call.b.get(at) * scale); });
    EXPECT_TRUE(call.passes()) << a_scale;
  }
  Trial overflows = reals(20, 24, 64);
  overflows.a.fill(0x1p64);
  overflows.b.fill(-0x1p58);
  multiply(overflows);
  EXPECT_TRUE(holds(overflows.d, [](Index /*at*/) { return -HUGE_VAL; }));
}

// The yardstick is a chain of fused multiply-adds, which is how f32 is multiplied without the tensor cores.
TEST_P(F32, ErrsLessThanPlainF32) {
  std::mt19937 random(2);
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  const std::function<double()> distributions[]{[&] { return normal(random); }, [&] { return uniform(random); },
                                                [&] { return normal(random) * std::exp2(20 * uniform(random) - 10); }};
  for (const auto& draw : distributions) {
    for (const std::int64_t k : {128, 2048}) {
      Trial call = reals(32, 32, k, {.schedule = {on(Device::cpu()) ? Split::automatic : Split::none}});
      for (Tensor* operand : {&call.a, &call.b}) operand->for_each([&](Index at) { operand->set(at, draw()); });
      multiply(call);
      const Sums sums = reference_sums(call.a, call.b, 0, false, true);
      double ours = 0;
      double plain = 0;
      call.d.for_each([&](Index at) {
        float chain = 0;
        for (std::int64_t i = 0; i < k; ++i) {
          chain = std::fma(static_cast<float>(call.a.get({0, at.row, i})),
                           static_cast<float>(call.b.get({0, i, at.column})), chain);
        }
        const auto flat = static_cast<std::size_t>(at.row * 32 + at.column);
        ours += std::pow((call.d.get(at) - sums.values[flat]) / sums.magnitudes[flat], 2);
        plain += std::pow((chain - sums.values[flat]) / sums.magnitudes[flat], 2);
      });
      EXPECT_LT(std::sqrt(ours / plain), k == 128 ? 1 : 0.5)
          << "K is " << k << ", distribution " << &draw - distributions;
    }
  }
}

class SplitF32 : public OnTarget {};
RADDLE_ON(Sim, SplitF32, std::vector{f32_methods(Device::sim()).front()});
RADDLE_ON(Cuda, SplitF32, std::vector{f32_methods(Device::cuda()).front()});

// Integers of 10 bits need two parts each, and their sums are still exact.
void widen_integers(Tensor& tensor) {
  tensor.for_each([&](Index at) { tensor.set(at, tensor.get(at) * 67); });
}

TEST_P(SplitF32, TakesBatchesInAnyStorageWithAnEpilogue) {
  Case spec = with_addends({.m = 150, .n = 270, .k = 70, .batch = 2, .a = kF32Columns, .b = kF32Columns});
  spec.a.offset = 1;
  spec.b.shared = true;
  spec.options.sm_limit = 2;
  for (const char* kernel : {"cooperative_128x96x*_ab_", "cooperative_128x128x32_2x1_s4_w8x1_ba_f32split"}) {
    spec.options.kernel = kernel;
    Trial call = trial(spec);
    widen_integers(call.a);
    widen_integers(call.b);
    call.a.set({1, 149, 69}, INFINITY);
    EXPECT_TRUE(call.passes());
  }
}

TEST_P(SplitF32, TakesGroupsAndKeepsANanInItsOwn) {
  for (const Form form : {Form::rows, Form::masked, Form::depth}) {
    GroupedTrial call(device(),
                      {.form = form,
                       .numbers = {37, 0, 130, 1},
                       .tokens = 180,
                       .k = 72,
                       .a = kF32Rows,
                       .b = kF32Rows,
                       .d = kF32Rows,
                       .options = {.sm_limit = 2, .kernel = form == Form::depth ? "_ab_f32split" : "f32split"}});
    call.a.set(form == Form::depth ? Index{0, 3, 37} : Index{0, 36, 3}, NAN);
    EXPECT_TRUE(call.passes());
  }
}

TEST_P(SplitF32, IsRefusedUnderBatchInvariance) {
  EXPECT_TRUE(trial(with_inputs(DType::f32, {.m = 256, .n = 256, .k = 256, .options = {.batch_invariant = true}}))
                  .is_refused(Error::Kind::no_kernel, "batch_invariant sums f32 and f64 on the f64"));
}

std::vector<Target> f64_methods(Device device) {
  return {{device, "hopper", "cooperative_64x32x*_ab_"}, {device, "multistage", "multistage_32x32x*w2x2"}};
}

class InF64 : public OnTarget {
 protected:
  static Case in_f64(Case spec) {
    spec.a.dtype = spec.b.dtype = spec.d.dtype = DType::f64;
    if (spec.c) spec.c->dtype = DType::f64;
    if (spec.bias) spec.bias->dtype = DType::f64;
    spec.values = Values::reals;
    return spec;
  }
};
RADDLE_ON(Cpu, InF64, unforced(Device::cpu()));
RADDLE_ON(Sim, InF64, f64_methods(Device::sim()));
RADDLE_ON(Cuda, InF64, f64_methods(Device::cuda()));

TEST_P(InF64, TakesAnyStorage) {
  EXPECT_TRUE(passes(in_f64({.m = 37, .n = 50, .k = 70, .batch = 2})));
  EXPECT_TRUE(passes(in_f64({.m = 37,
                             .n = 51,
                             .k = 71,
                             .a = {.order = Order::column, .packed = true},
                             .b = {.offset = 1, .line_step = -1}})));
  EXPECT_TRUE(passes(in_f64({.m = 37, .n = 50, .k = 70, .a = {.step = 2}})));
}

TEST_P(InF64, HasAnEpilogueInF64) {
  for (const auto& [order, activation] : {std::pair{Order::row, Activation::gelu}, {Order::column, Activation::silu}}) {
    for (const std::int64_t k : {0, 40}) {
      EXPECT_TRUE(passes(in_f64({.m = 37,
                                 .n = 50,
                                 .k = k,
                                 .c = Storage{.order = order},
                                 .bias = Storage{.order = order},
                                 .alpha = 0.1,
                                 .beta = 1.0 / 3,
                                 .scalars_on_device = k == 0,
                                 .activation = activation})));
    }
  }
}

TEST_P(InF64, AddsUpEverySplit) {
  if (on(Device::cpu())) GTEST_SKIP() << "it has no schedules";
  for (const Schedule schedule :
       {Schedule{Split::serial, 3}, {Split::parallel, 3}, {Split::cluster, 2}, {Split::stream_k}}) {
    if (schedule.split == Split::cluster && !hopper()) continue;
    EXPECT_TRUE(passes(in_f64({.m = 37, .n = 50, .k = 300, .options = {.sm_limit = 9, .schedule = schedule}})));
  }
}

TEST_P(InF64, ABatchInvariantRowHasTheSameBitsOnEveryTile) {
  for (const DType type : {DType::f32, DType::f64}) {
    const Storage storage{type};
    Trial whole = trial({.m = 70,
                         .n = 40,
                         .k = 300,
                         .a = storage,
                         .b = storage,
                         .d = storage,
                         .values = Values::reals,
                         .options = {.batch_invariant = true}});
    whole.a.for_each([&](Index at) { whole.a.set(at, whole.a.get(at) / 3); });
    ASSERT_TRUE(whole.passes());
    Options options = whole.spec.options;
    if (!on(Device::cpu())) options.kernel = "multistage_16x16x16_1x1_s3_w1x1";
    Tensor row(device(), storage, {0, 1, 40});
    row.upload();
    View last = whole.a.view();
    last.data = static_cast<std::byte*>(last.data) + 69 * last.strides[0] * size_of(type);
    last.shape[0] = 1;
    gemm(last, whole.b.view(), row.view(), {}, options);
    row.download();
    EXPECT_TRUE(holds(row, [&](Index at) { return whole.d.get({0, 69, at.column}); }));
  }
}

TEST_P(InF64, RefusesToMixWithNarrowerTypes) {
  constexpr auto kType = Error::Kind::unsupported_type;
  const Case plain = in_f64({.m = 8, .n = 8, .k = 8});
  Case spec = plain;
  spec.d.dtype = DType::f32;
  EXPECT_TRUE(trial(spec).is_refused(kType, "D must be f64"));
  spec = plain;
  spec.bias = kF32Rows;
  EXPECT_TRUE(trial(spec).is_refused(kType, "bias must be f64"));
  EXPECT_TRUE(trial(with_inputs(DType::f32, plain)).is_refused(kType, "D is f64"));

  const Trial call = trial(plain);
  const auto* const first = static_cast<const float*>(call.a.view().data);
  const auto run = [&](const Epilogue& epilogue) { gemm(call.a.view(), call.b.view(), call.d.view(), epilogue); };
  EXPECT_THAT([&] { run({.alpha = Scalar::on_device(first)}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("alpha must be f64")));
  EXPECT_THAT([&] { run({.expression = Expression{"acc"}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("evaluated in f32")));
}

class MatrixTimesVector : public OnTarget {};
RADDLE_ON(Sim, MatrixTimesVector, (std::vector<Target>{{Device::sim(), "vector", "vector*_ba_"}}));
RADDLE_ON(Cuda, MatrixTimesVector, (std::vector<Target>{{Device::cuda(), "vector", "vector*_ba_"}}));

TEST_P(MatrixTimesVector, TakesBothOrdersAlignedOrNot) {
  for (const Order order : {Order::row, Order::column}) {
    for (const auto& [type, offset] : {std::pair{DType::f32, 0}, {DType::f64, 1}}) {
      const Storage plain{type};
      EXPECT_TRUE(passes({.m = 1,
                          .n = 100 + offset,
                          .k = 1100 + offset,
                          .batch = 2,
                          .a = plain,
                          .b = {type, order, offset},
                          .d = plain,
                          .bias = plain,
                          .options = {.sm_limit = 1}}));
    }
  }
}

class SmallMatrices : public InF64 {};
std::vector<Target> direct_kernels(Device device) {
  return {{device, "one_warp", "direct_32x32x*w1x1"}, {device, "shared_k", "direct_16x16x*w4x1"}};
}
RADDLE_ON(Sim, SmallMatrices, direct_kernels(Device::sim()));
RADDLE_ON(Cuda, SmallMatrices, direct_kernels(Device::cuda()));

TEST_P(SmallMatrices, AreReadInPlaceWhateverTheirSizesAndOrders) {
  for (const Order order : {Order::row, Order::column}) {
    for (const auto& [m, n, k] : {std::tuple{3, 5, 2}, {33, 19, 7}, {17, 41, 301}}) {
      const Storage unaligned{.order = order, .offset = 1};
      EXPECT_TRUE(passes(
          in_f64({.m = m, .n = n, .k = k, .batch = 3, .a = unaligned, .b = unaligned, .options = {.sm_limit = 2}})));
    }
  }
}

TEST_P(SmallMatrices, HaveAnEpilogueEvenWithoutK) {
  for (const std::int64_t k : {0, 24})
    EXPECT_TRUE(passes(in_f64(with_addends({.m = 24, .n = 20, .k = k, .batch = 2}))));
}

}  // namespace
}  // namespace raddle::test
