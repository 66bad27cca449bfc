// plan(), its cache, and the checks of the tests' own checker.
#include <gtest/gtest.h>

#include <cstdlib>
#include <set>
#include <thread>

#include "src/core/plan_cache.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/support/trial.hpp"

namespace {
thread_local long allocations = 0;
}

// Not inlined, or g++ takes the pairing of malloc and free for a mismatch.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace raddle::test {
namespace {

View matrix(std::int64_t rows, std::int64_t columns, Device device = Device::cuda()) {
  return row_major(static_cast<void*>(nullptr), DType::bf16, rows, columns, device);
}

auto cached(const View& a, std::int64_t m, const Options& options) {
  return plan_of(detail::validate(a, matrix(256, 256), matrix(m, 256), {}, options), options);
}

auto cached(std::int64_t m, const Options& options) { return cached(matrix(m, 256), m, options); }

TEST(Plan, NeedsNeitherAGpuNorPointers) {
  for (const Device device : {Device::cpu(), Device::cuda(), Device::sim()}) {
    const View square = matrix(4096, 4096, device);
    const Plan hopper = plan(square, square, square, {}, {.schedule = {Split::none}, .arch = 90});
    EXPECT_TRUE(hopper.kernel().starts_with("sm90_")) << hopper.kernel();
    EXPECT_NE(hopper.explain().find(hopper.kernel()), std::string::npos);
    EXPECT_EQ(hopper.workspace_bytes(), 0);
    EXPECT_TRUE(plan(square, square, square, {}, {.arch = 86}).kernel().starts_with("sm86_multistage"));
  }
}

TEST(Plan, OnTheCpuAndOfNothing) {
  const View square = matrix(8, 8, Device::cpu());
  EXPECT_EQ(plan(square, square, square).kernel(), "cpu");
  EXPECT_NE(plan(square, square, square).explain().find("cpu"), std::string::npos);
  EXPECT_THROW(plan(square, square, square, {}, {.kernel = "pingpong"}), Error);
  EXPECT_EQ(Plan(cached(0, {.arch = 90})).kernel(), "");
}

TEST(Plan, WithoutAGpuOrAnArchIsUnavailable) {
  if (cuda_device_count() > 0) GTEST_SKIP() << "there is a GPU";
  try {
    cached(8, {});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::unavailable);
  }
}

TEST(Views, RefuseBadRanksAndNullScalars) {
  EXPECT_THROW(View(nullptr, DType::f32, {2, 3}, {1}, Device::cpu()), Error);
  const std::vector<std::int64_t> nine(9, 1);
  EXPECT_THROW(View(nullptr, DType::f32, nine, nine, Device::cpu()), Error);
  EXPECT_THROW(Scalar::on_device(nullptr), Error);
}

TEST(PlanCache, ARepeatedCallAllocatesNothing) {
  Trial call(Device::sim(), {.m = 8, .n = 8, .k = 8, .c_is_d = true, .bias = Storage{}, .beta = 1});
  const auto validate = [&] {
    return detail::validate(call.a.view(), call.b.view(), call.d.view(), call.epilogue(), call.spec.options);
  };
  call.spec.options.kernel = "sm90_cooperative_128x128";  // too long to be copied without allocating
  const auto first = plan_of(validate(), call.spec.options);
  const long before = allocations;
  const auto again = plan_of(validate(), call.spec.options);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(again, first);
}

TEST(PlanCache, TellsApartEverythingThatSteersThePlanner) {
  std::set plans{cached(512, {.arch = 90}),
                 cached(513, {.arch = 90}),
                 cached(512, {.arch = 80}),
                 cached(512, {.sm_limit = 8, .arch = 90}),
                 cached(512, {.batch_invariant = true, .arch = 90}),
                 cached(512, {.kernel = "pingpong", .arch = 90}),
                 cached(512, {.schedule = {.raster = Raster::along_m}, .arch = 90})};
  View shifted = matrix(512, 256);
  shifted.data = reinterpret_cast<void*>(2);
  plans.insert(cached(shifted, 512, {.arch = 90}));
  EXPECT_EQ(plans.size(), 8);
}

TEST(PlanCache, IsBoundedAndKeepsWhatIsInUseAcrossThreads) {
  const Options options{.arch = 80};
  const std::weak_ptr idle = cached(1, options);
  const auto busy = cached(2, options);
  constexpr std::int64_t kThreads = 4;
  std::vector<std::thread> threads;
  for (std::int64_t first = 3; first < 3 + kThreads; ++first) {
    threads.emplace_back([&, first] {
      for (std::int64_t m = first; m < std::int64_t{detail::kPlanCacheCapacity} + 100; m += kThreads) {
        ASSERT_TRUE(cached(m, options)->summary.starts_with(std::to_string(m) + "x256x256"));
        ASSERT_EQ(cached(2, options), busy);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(idle.expired());
}

TEST(Checker, NoticesAWrongElementZerosAndAStrayWrite) {
  for (const Values values : {Values::integers, Values::reals}) {
    Trial call(Device::cpu(), {.m = 9, .n = 9, .k = 300, .values = values});
    ASSERT_TRUE(call.passes());
    call.d.set({0, 8, 8}, call.d.get({0, 8, 8}) + 0.01);
    EXPECT_FALSE(call.check());
    call.d.fill(0);
    EXPECT_FALSE(call.check());
    call.d.download();
    EXPECT_TRUE(call.check());
    *call.d.element({0, 0, 9}) = std::byte{0};
    EXPECT_FALSE(call.check());
  }
}

}  // namespace
}  // namespace raddle::test
