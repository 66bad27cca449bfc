// Verification must pass right answers and fail wrong ones; timing must take turns.
#include <gmock/gmock.h>

#include <barrier>
#include <cstring>
#include <set>
#include <thread>

#include "cli/commands/outcome.hpp"
#include "cli/commands/profile_settings.hpp"
#include "cli/input/problem.hpp"
#include "cli/measure/operands.hpp"
#include "cli/measure/timing.hpp"
#include "kernels/gemm/names.hpp"
#include "raddle/error.hpp"
#include "src/backend/cuda/compiler.hpp"

// Enough of CUDA to run kernels.cu on host threads, a block at a time.
namespace {
struct Index {
  unsigned x = 0;
};
thread_local Index threadIdx;
thread_local Index blockIdx;
constexpr Index gridDim{2};
std::barrier<> block_barrier(raddle::detail::cli::kCheckThreads);

void __syncthreads() { block_barrier.arrive_and_wait(); }
}  // namespace

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#include "cli/check/kernels.cu"  // NOLINT(bugprone-suspicious-include)

namespace raddle::detail::cli {
namespace {

using testing::HasSubstr;
using testing::Optional;

/// Host memory with a cache to rotate past, the GPU's kernels on threads, and windows that last 1, 2, 3... us.
class ThreadedMachine final : public Machine {
 public:
  explicit ThreadedMachine(Device own = Device::cpu()) : Machine(own) { cache_bytes = 100'000; }

  void fill(const FillJob& job) override {
    launch([&] { check_fill(job); });
  }
  void multiply(const GemmJob& job) override {
    launch([&] { check_multiply(job); });
  }
  Tally compare(GemmJob job) override {
    std::array<Tally, gridDim.x> tallies{};
    job.tallies = tallies.data();
    launch([&] { check_compare(job); });
    tallies[0].add(tallies[1]);
    return tallies[0];
  }
  std::vector<double> time(const std::vector<Work>& windows) override {
    std::vector<double> times;
    for (const Work& window : windows) {
      window();
      times.push_back(static_cast<double>(times.size() + 1));
    }
    return times;
  }

 private:
  static void launch(const Work& kernel) {
    std::vector<std::jthread> threads(kCheckThreads);
    for (unsigned thread = 0; thread < kCheckThreads; ++thread) {
      threads[thread] = std::jthread([&kernel, thread] {
        threadIdx.x = thread;
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
          kernel();
          __syncthreads();
        }
      });
    }
  }
};

Workload workload_of(const char* dtype, i64 m, i64 n, i64 k) {
  Workload workload = parse_types({{"--dtype", dtype}});
  workload.m = m;
  workload.n = n;
  workload.k = k;
  return workload;
}

class Verify : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    if (GetParam() == "cuda") machine_ = make_gpu_machine(0);
    if (GetParam() == "host") machine_ = std::make_unique<Machine>();
    if (GetParam() == "threads") machine_ = std::make_unique<ThreadedMachine>();
  }

  /// Runs the library on the last set, with the views as `spoil` leaves them.
  std::optional<std::string> verdict(const Workload& workload, const std::function<void(Views&)>& spoil) {
    const Operands operands(*machine_, workload, 0);
    const int set = operands.sets.count - 1;
    Views views = operands.views(set);
    spoil(views);
    const Options options{.stream = machine_->stream, .allow_tf32 = workload.tf32};
    return operands.verify([&] { gemm(views.a, views.b, views.d, views.epilogue, options); }, {set, 1});
  }

  std::unique_ptr<Machine> machine_;
};

TEST_P(Verify, PassesRightAnswers) {
  unsigned variant = 0;
  for (const char* dtype : {"bf16", "f16", "tf32", "f32", "s8"}) {
    Workload workload = workload_of(dtype, 131, 141, 37);
    workload.batch = 1 + variant % 2;
    workload.a.order = (variant & 1) != 0 ? Order::row : Order::column;
    workload.b.order = (variant & 2) != 0 ? Order::row : Order::column;
    workload.d.order = variant % 3 != 0 ? Order::row : Order::column;
    if (workload.a.type != DType::i8) {
      workload.alpha = -0.5F;
      workload.beta = 2;
      workload.c = Tensor{workload.d.type, workload.a.order};
      workload.bias = Tensor{DType::f32, workload.b.order};
      workload.activation = static_cast<Activation>(variant);
    }
    EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt) << dtype;
    ++variant;
  }
}

TEST_P(Verify, HoldsF32AndF64ToTheirOwnPrecision) {
  for (const auto& [dtype, error] : {std::pair{"f32", 0x1p-15}, {"f64", 0x1p-40}}) {
    Workload workload = workload_of(dtype, 16, 16, 256);
    workload.alpha = 0.1;
    workload.beta = 0.3;
    workload.c = workload.bias = workload.d;
    workload.activation = Activation::gelu;
    EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt) << dtype;
    const double spoiled = workload.alpha * (1 + error);
    EXPECT_NE(verdict(workload, [&](Views& views) { views.epilogue.alpha = spoiled; }), std::nullopt) << dtype;
  }
}

TEST(RandomData, OfF64HasBitsThatF32Lacks) {
  std::array<double, 64> values{};
  std::make_unique<Machine>()->fill({values.data(), DType::f64, values.size()});
  for (const double value : values) EXPECT_NE(value, static_cast<float>(value));
}

TEST_P(Verify, FailsZerosAndADroppedSliceOfK) {
  for (const char* dtype : {"bf16", "tf32", "s8"}) {
    // The bound grows with K, but the threads are slow at barriers.
    const Workload workload = workload_of(dtype, 16, 16, GetParam() == "threads" ? 256 : 65536);
    EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt) << dtype;
    EXPECT_NE(verdict(workload, [](Views& views) { views.epilogue.alpha = 0.0; }), std::nullopt) << dtype;
    EXPECT_NE(verdict(workload, [](Views& views) { views.a.shape[1] = views.b.shape[0] -= 8; }), std::nullopt) << dtype;
  }
}

TEST_P(Verify, KeepsItsTeethUnderEveryDistribution) {
  const bool slow = GetParam() == "threads";
  for (const char* dist : {"uniform", "uniform,min:0.1,max:0.1,scale:-1", "uniform,min:-900,max:1000,scale:-1",
                           "gaussian,stddev:0.001,scale:-1", "gaussian,mean:3,pnzA:0.2", "sequential", "identity"}) {
    for (const float beta : {0.0F, -1.0F}) {
      Workload workload = workload_of("bf16", 9, 8, slow ? 64 : 4096);
      workload.d.type = DType::f32;
      workload.beta = beta;
      if (beta != 0) workload.c = workload.d;
      workload.data = parse_data({{"--dist", dist}, {"--seed", "7"}});
      EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt) << dist;
      EXPECT_NE(verdict(workload, [](Views& views) { views.epilogue.alpha = 0.9; }), std::nullopt) << dist;
      if (slow) return;
    }
  }
}

TEST_P(Verify, AppliesFp8ScalesAndFindsTheAmax) {
  Workload workload = workload_of("e4m3", 131, 141, 133);
  workload.batch = 2;
  workload.b = {DType::e5m2, Order::row};
  workload.fp8 = {.recipe = Recipe::block, .amax = true};
  EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt);
  workload.m = workload.n = workload.k = 16;
  EXPECT_THAT(verdict(workload, [](Views& views) { views.epilogue.amax = nullptr; }),
              Optional(testing::StartsWith("the amax is -nan but should be")));
}

/// Its products pass f32's largest value in both directions, and C brings some of them back.
Workload overflowing(const char* dtype, DType output, Activation activation) {
  Workload workload = workload_of(dtype, 24, 16, 16);
  workload.d.type = output;
  workload.alpha = 1e38F;
  workload.beta = -3e38F;
  workload.c = workload.bias = Tensor{DType::f32};
  workload.activation = activation;
  return workload;
}

TEST_P(Verify, PassesAnEpilogueThatOverflows) {
  for (const Activation activation : {Activation::none, Activation::relu, Activation::gelu, Activation::silu}) {
    for (const DType output : {DType::f32, DType::bf16, DType::f16, DType::e4m3, DType::e5m2}) {
      if (GetParam() == "threads" && output != DType::bf16) continue;
      SCOPED_TRACE(fmt::format("{} {}", name_of(activation), name_of(output)));
      Workload workload = overflowing("e4m3", output, activation);
      workload.fp8 = {.recipe = Recipe::row, .output_scale = is_fp8(output) ? -1e-37F : 1, .amax = true};
      EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt);
      if (is_fp8(output)) continue;
      EXPECT_EQ(verdict(overflowing("bf16", output, activation), [](Views&) {}), std::nullopt);
    }
  }
}

TEST_P(Verify, FailsWrongResultsBesideAnOverflow) {
  for (const Activation activation : {Activation::none, Activation::relu, Activation::silu}) {
    const Workload workload = overflowing("bf16", DType::f32, activation);
    EXPECT_NE(verdict(workload, [](Views& views) { views.epilogue.alpha = 0.999e38; }), std::nullopt);
    EXPECT_NE(verdict(workload, [](Views& views) { views.epilogue.alpha = -1e38; }), std::nullopt);
  }
  // Every product is 16 alpha.
  Workload workload = workload_of("e4m3", 16, 16, 16);
  workload.data = parse_data({{"--dist", "uniform,min:1,max:1"}});
  workload.fp8 = {.amax = true};
  workload.activation = Activation::silu;
  workload.alpha = -1e38F;
  EXPECT_EQ(verdict(workload, [](Views&) {}), std::nullopt);
  EXPECT_THAT(verdict(workload, [](Views& views) { views.a.shape[0] = views.d.shape[0] = 15; }),
              Optional(testing::StartsWith("16 of 256")));
  EXPECT_THAT(verdict(workload, [](Views& views) { views.epilogue.amax = nullptr; }), Optional(HasSubstr("the amax")));
  EXPECT_THAT(verdict(workload, [](Views& views) { views.epilogue.activation = Activation::none; }),
              Optional(testing::StartsWith("256 of 256")));
  workload.alpha = -1e37F;
  EXPECT_THAT(verdict(workload, [](Views& views) { views.epilogue.alpha = -1e38; }),
              Optional(testing::StartsWith("256 of 256")));
}

TEST_P(Verify, FindsARowThatWasNotWritten) {
  EXPECT_THAT(verdict(workload_of("bf16", 40, 24, 8), [](Views& views) { views.a.shape[0] = views.d.shape[0] = 39; }),
              Optional(HasSubstr("24 of 960 elements are wrong; the last, D[0,39,23], is -nan")));
}

TEST_P(Verify, ChecksEveryGroupInEverySet) {
  constexpr std::size_t kWorkspaceBytes = 1 << 20;
  for (const auto& [groups, wrong] :
       std::vector<std::pair<std::vector<Shape>, const char*>>{{{{9, 8, 24}, {0, 8, 24}, {3, 8, 24}}, "D[2,2,7]"},
                                                               {{{9, 8, 24}, {9, 8, 5}, {9, 8, 0}}, "D[2,8,7]"},
                                                               {{{9, 5, 24}, {0, 8, 5}, {4, 16, 3}}, "D[2,3,15]"}}) {
    Workload workload = with_groups(parse_types({{"--dtype", "bf16"}}), form_for(groups), groups);
    workload.a.order = Order::column;
    const Operands operands(*machine_, workload, kWorkspaceBytes);
    const SetRange sets{operands.sets.count - 1, 1};
    const auto work = [&] { operands.launch({})(sets.first); };
    EXPECT_EQ(operands.verify(work, sets), std::nullopt) << wrong;
    const auto spoiled = [&] {
      work();
      const View d = operands.views(sets.first).d;
      const u16 one = 0x3f80;
      machine_->copy(static_cast<u16*>(d.data) + element_count(d) - 1, &one, sizeof one);
    };
    EXPECT_THAT(operands.verify(spoiled, sets),
                Optional(testing::AllOf(testing::StartsWith("1 of"), HasSubstr(wrong))));
  }
}

TEST_P(Verify, EverySetHasTheValuesThatTheHostDraws) {
  Workload workload = workload_of("f16", 7, 5, 10);
  workload.data = parse_data({{"--dist", "uniform,min:0,max:64"}});
  const auto last_a = [&](Machine& machine) {
    const Operands operands(machine, workload, 0, false);
    std::vector<u16> values(70);
    machine.copy(values.data(), operands.views(operands.sets.count - 1).a.data, values.size() * sizeof(u16));
    return values;
  };
  const std::vector<u16> expected = last_a(*std::make_unique<Machine>());
  EXPECT_GT(std::set(expected.begin(), expected.end()).size(), 30);
  EXPECT_EQ(last_a(*machine_), expected);
  EXPECT_EQ(last_a(GetParam() == "cuda" ? *make_gpu_machine(0, true) : *machine_), expected);
}

INSTANTIATE_TEST_SUITE_P(On, Verify, testing::Values("host", "threads", "cuda"),
                         [](const auto& instance) { return instance.param; });

TEST(VerifyAllSets, FindsOneWrongElementInAnyOfThem) {
  ThreadedMachine machine;
  const Operands operands(machine, workload_of("f32", 64, 64, 64), 0);
  const SetRange sets = operands.sets;
  ASSERT_GT(sets.count, 3);
  const Recording recording = record_calls(machine, operands.launch({}), sets, sets.count);
  EXPECT_EQ(operands.verify(recording.replay, sets), std::nullopt);
  const auto spoiled = [&] {
    recording.replay();
    static_cast<float*>(operands.views(2).d.data)[3 * 64 + 5] += 0.01F;
  };
  EXPECT_THAT(operands.verify(spoiled, sets),
              Optional(testing::AllOf(testing::StartsWith("1 of"), HasSubstr("D[0,3,5]"))));
}

TEST(RandomData, IsStandardNormal) {
  constexpr int kCount = 200'000;
  double sum = 0;
  double squares = 0;
  double products = 0;
  for (i64 index = 0; index < kCount; ++index) {
    const double value = random_normal(random_word(1, index));
    sum += value;
    squares += value * value;
    products += value * random_normal(random_word(2, index));
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.015);
  EXPECT_NEAR(products / kCount, 0, 0.01);
  EXPECT_LT(random_normal(0), kLargestNormal);
}

TEST(RandomData, FollowsDistAndSeed) {
  using testing::ElementsAre;
  const std::unique_ptr<Machine> host = std::make_unique<Machine>();
  const auto a_of = [&](const char* dist, i64 m, const char* seed = "", const char* dtype = "f32") {
    Workload workload = workload_of(dtype, m, 1, 3);
    workload.data = parse_data({{"--dist", dist}, {"--seed", seed}});
    const Operands operands(*host, workload, 0, false);
    std::vector<double> values;
    values.reserve(static_cast<std::size_t>(3 * m));
    for (i64 index = 0; index < 3 * m; ++index)
      values.push_back(load(operands.views(0).a.data, workload.a.type, index));
    return values;
  };
  const auto distinct = [](const std::vector<double>& values) { return std::set(values.begin(), values.end()); };
  EXPECT_THAT(a_of("identity", 2), ElementsAre(1, 0, 0, 0, 1, 0));
  EXPECT_THAT(a_of("sequential,start:1", 1), ElementsAre(1, 5, 9));
  EXPECT_THAT(a_of("sequential,delta:100", 1, "", "s8"), ElementsAre(0, 100, 127));
  EXPECT_THAT(distinct(a_of("uniform,min:-1,max:2", 100)), ElementsAre(-1, 0, 1, 2));
  EXPECT_THAT(distinct(a_of("uniform,min:0,max:1,scale:1", 100)), ElementsAre(0, 0.5, 1));
  EXPECT_GT(distinct(a_of("uniform,scale:-1", 100)).size(), 290);
  EXPECT_NE(a_of("gaussian", 10, "1"), a_of("gaussian", 10, "2"));
  const std::vector<double> sparse = a_of("gaussian,mean:9,stddev:0,pnzA:0.25", 1000);
  EXPECT_NEAR(static_cast<double>(std::count(sparse.begin(), sparse.end(), 9)), 750, 100);
}

TEST(CheckKernels, CompileWithoutSpills) {
  for (const int arch : {80, 90}) {
    const cuda::CompiledKernel kernel = cuda::compile(check_kernels_source(arch));
    for (const char* name : {"check_fill", "check_multiply", "check_compare", "foreign"}) {
      EXPECT_THAT(kernel.log, HasSubstr(fmt::format("entry function '{}'", name)));
    }
    EXPECT_THAT(kernel.log, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")));
  }
}

TEST(Timing, RotatesPastTheCache) {
  EXPECT_EQ(sets_to_rotate(240 << 20, 50 << 20), 2);
  EXPECT_EQ(sets_to_rotate(1 << 20, 50 << 20), 250);
  EXPECT_EQ(sets_to_rotate(0, 50 << 20), 512);
  EXPECT_EQ(sets_to_rotate(1 << 20, 0), 1);
}

TEST(Timing, TakesTurnsSoThatDriftCancels) {
  ThreadedMachine machine;
  std::string order;
  const std::vector<Recording> sides{{.replay = [&] { order += 'A'; }, .sets = {}},
                                     {.replay = [&] { order += 'b'; }, .sets = {}, .calls = 5, .replays = 2}};
  EXPECT_THAT(interleave(machine, sides, 4, 0), testing::ElementsAre(testing::DoubleEq(4.5), testing::DoubleEq(0.45)));
  EXPECT_EQ(order, "AbbbbAAbbbbA");
}

TEST(Timing, CountsItsCallsAndTheirSpread) {
  ThreadedMachine machine;
  int replays = 0;
  const Recording recording{.replay = [&] { ++replays; }, .sets = {}, .calls = 2};
  const Timing timing = time_calls(machine, recording, {.warmup = 4, .iterations = 5});
  EXPECT_EQ(replays, 2 + 3);
  EXPECT_EQ(timing.calls, 6);
  EXPECT_DOUBLE_EQ(timing.microseconds, 1);
  EXPECT_DOUBLE_EQ(timing.deviation, 0.5);
  EXPECT_TRUE(std::isnan(time_calls(machine, recording, {.iterations = 1}).deviation));
  EXPECT_EQ(time_calls(machine, recording, {.microseconds = 23, .least_iterations = 10}).calls, 46);
  EXPECT_EQ(time_calls(machine, recording, {.microseconds = 2, .least_iterations = 10}).calls, 10);
}

TEST(Timing, GivesAGpuALeadInAndFiveWindows) {
  ThreadedMachine machine(Device::cuda());
  const Recording graph{.replay = [] {}, .sets = {}, .calls = 100, .rough_microseconds = 2};
  const Timing timing = time_calls(machine, graph, {.iterations = 100});
  EXPECT_EQ(timing.calls, 500);
  EXPECT_DOUBLE_EQ(timing.microseconds, (2 + 3 + 4 + 5 + 6) / 500.0);
  EXPECT_EQ(time_calls(machine, graph, {.microseconds = 10'000}).calls, 5000);
}

TEST(Timing, ATraceMakesOneCall) {
  ThreadedMachine machine;
  const Operands operands(machine, workload_of("f32", 8, 8, 8), 0);
  int calls = 0;
  const Launch writes_nothing = [&](int) { ++calls; };  // which a check would find
  Timing timing;
  EXPECT_EQ(ProfileSettings({{"--mode", "trace"}}, Device::cuda()).measure(operands, writes_nothing, timing),
            std::nullopt);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(timing.calls, 0);
}

TEST(ExitCodes, AWrongOrFailedRowOutweighsAllOthers) {
  ThreadedMachine machine;
  const Outcome right = attempt(machine, "row", [] { return std::nullopt; });
  const Outcome wrong = attempt(machine, "row", [] { return "bad"; });
  const Outcome failed = attempt(machine, "row", []() -> std::string { throw Error(Error::Kind::failed, "bad"); });
  const Outcome unmatched{Disposition::not_supported, "no kernel"};
  const auto code = [](std::initializer_list<Outcome> outcomes) {
    ExitCode total;
    for (const Outcome& outcome : outcomes) total.count("row", outcome);
    return total.value;
  };
  EXPECT_EQ(code({right, unmatched}), 0);
  EXPECT_EQ(code({wrong, right}), 1);
  EXPECT_EQ(code({right, failed, unmatched}), 1);
  EXPECT_EQ(code({unmatched}), 2);
}

}  // namespace
}  // namespace raddle::detail::cli
