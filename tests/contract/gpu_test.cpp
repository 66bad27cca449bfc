// What only a real GPU is fast enough for.
#include "kernels/gemm/names.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

class Gpu : public OnTarget {};
RADDLE_ON(Cuda, Gpu, families(Device::cuda()));

TEST_P(Gpu, AgreesWithTheSimulatorBitForBit) {
  for (const Split split : {Split::none, Split::serial, Split::stream_k}) {
    Trial real = trial(with_addends({.m = 200, .n = 264, .k = 328, .alpha = -0.5}));
    real.spec.options.schedule.split = split;
    Trial simulated(Device::sim(), real.spec);
    ASSERT_TRUE(real.passes());
    ASSERT_TRUE(simulated.passes());
    EXPECT_TRUE(real.d.image() == simulated.d.image()) << describe(real.spec);
  }
}

TEST_P(Gpu, ManyWavesOfTiles) {
  for (const Split split : {Split::none, Split::hybrid}) {
    EXPECT_TRUE(passes({.m = 2100, .n = 2100, .k = 72, .options = {.schedule = {split}}}));
  }
}

/// Each test takes gigabytes, so it goes through the families itself and they never run side by side.
class Huge : public OnTarget {
 protected:
  static std::vector<std::string> kernels() {
    std::vector<std::string> patterns{""};
    for (const Target& family : families(device())) {
      if (hopper() || family.name == "multistage") patterns.push_back(family.kernel);
    }
    return patterns;
  }
};
RADDLE_ON(Cuda, Huge, unforced(Device::cuda()));

TEST_P(Huge, AnOutputOfMoreThan2To31Elements) {
  constexpr std::int64_t kM = 65537;
  constexpr std::int64_t kN = 32768;
  constexpr std::int64_t kRows[] = {0, 16384, 32768, 65535, 65536};
  constexpr std::size_t kRowBytes = kN * sizeof(float);
  // The sampled rows are a product of their own, and all other rows of A are zero.
  Trial sample = trial({.m = std::size(kRows), .n = kN, .k = 64});
  sample.upload();
  Memory a(device(), kM * 128);
  Memory d(device(), kM * kRowBytes);
  a.fill(0);
  for (std::int64_t at = 0; const std::int64_t row : kRows) {
    a.write(static_cast<std::size_t>(row) * 128, sample.a.element({0, at++, 0}), 128);
  }
  for (const std::string& kernel : kernels()) {
    d.fill(kPoison);
    gemm(row_major(a.data(), DType::bf16, kM, 64, device()), sample.b.view(),
         row_major(d.data(), DType::f32, kM, kN, device()), {}, {.kernel = kernel});
    for (std::int64_t at = 0; const std::int64_t row : kRows) {
      d.read(static_cast<std::size_t>(row) * kRowBytes, sample.d.element({0, at++, 0}), kRowBytes);
    }
    EXPECT_TRUE(sample.check()) << kernel;
  }
}

TEST_P(Huge, SixtyFourExpertsOf4096By14336) {
  constexpr std::int64_t kK = 4096;
  constexpr std::int64_t kN = 14336;
  constexpr std::size_t kRowBytes = kN * 2;
  // Each expert is zero but for its last row, so the product is that of A's last column with it.
  Trial last = trial({.m = 2, .n = kN, .k = 1, .batch = 64, .b = {.order = Order::row}});
  Tensor a(device(), {}, {64, 2, kK});
  a.fill(1);
  last.a.for_each([&](Index at) { a.set({at.batch, at.row, kK - 1}, last.a.get(at)); });
  a.upload();
  Memory b(device(), 64 * kK * kRowBytes);
  b.fill(0);
  for (std::int64_t expert = 0; expert < 64; ++expert) {
    b.write(static_cast<std::size_t>((expert + 1) * kK - 1) * kRowBytes, last.b.element({expert, 0, 0}), kRowBytes);
  }
  for (const std::string& kernel : kernels()) {
    last.d.for_each([&](Index at) { std::fill_n(last.d.element(at), 4, std::byte{kPoison}); });
    last.upload();
    gemm(a.view(), ConstView(b.data(), DType::bf16, {64, kK, kN}, {kK * kN, kN, 1}, device()), last.d.view(), {},
         {.kernel = kernel});
    last.d.download();
    EXPECT_TRUE(last.check()) << kernel;
  }
}

constexpr int kCatalogueParts = 24;

class Catalogue : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Cuda, Catalogue, testing::Range(0, kCatalogueParts));

TEST_P(Catalogue, EveryBf16KernelIsExact) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  // With so few SMs, each block takes several tiles.
  Case spec{.m = 530, .n = 520, .k = 840, .d = {DType::bf16}, .options = {.sm_limit = 4, .schedule = {Split::none}}};
  const auto assembly = Trial(Device::cuda(), spec).assembly();
  const std::vector<detail::KernelConfig> kernels = detail::known_kernels(assembly.problem, *assembly.gpu);
  ASSERT_FALSE(kernels.empty());
  for (auto index = static_cast<std::size_t>(GetParam()); index < kernels.size(); index += kCatalogueParts) {
    spec.options.kernel = detail::kernel_name(kernels[index]);
    EXPECT_TRUE(Trial(Device::cuda(), spec).passes());
  }
}

}  // namespace
}  // namespace raddle::test
