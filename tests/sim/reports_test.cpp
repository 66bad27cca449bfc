// Each report, from a deliberately faulty kernel; and silence from its corrected twin.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "raddle/error.hpp"
#include "src/backend/sim/backend.hpp"
#include "src/backend/sim/kernel.hpp"
#include "src/backend/sim/tensor_map.hpp"
#include "tests/sim/specimen.cuh"
#include "tests/support/paths.hpp"

namespace raddle::detail::specimens {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::HasSubstr;

constexpr u64 kSeeds = 24;
constexpr LaunchShape kOneBlock{1, 1, kWarpgroupSize, kSharedBytes};
constexpr LaunchShape kTwoPeers{2, 2, kWarpgroupSize, kSharedBytes};

std::string read_source(const char* path) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("{}/{}", RADDLE_SOURCE_DIR, path)).rdbuf();
  return text.str();
}

const std::string& kernels_text() {
  static const std::string text = read_source("tests/sim/faulty_kernels.cu");
  return text;
}

/// The shared header is pasted in, as only the library's own can be included at run time.
KernelSource make_source() {
  constexpr std::string_view kInclude = "#include \"tests/sim/specimen.cuh\"";
  std::string text = kernels_text();
  text.erase(text.find(kInclude), kInclude.size());
  return {"specimens", read_source("tests/sim/specimen.cuh") + "#line 1 \"faulty_kernels.cu\"\n" + text};
}

/// The place of the comment [mark].
std::string line_of(std::string_view mark) {
  const std::string& text = kernels_text();
  const std::size_t at = text.find(fmt::format("// [{}]", mark));
  EXPECT_NE(at, std::string::npos) << mark;
  const std::string_view before = std::string_view(text).substr(0, at);
  return fmt::format("faulty_kernels.cu:{}", 1 + std::count(before.begin(), before.end(), '\n'));
}

struct Outcome {
  std::string report;
  std::vector<u32> output;
};

Outcome run(Which which, bool faulty, u64 seed, LaunchShape shape = kOneBlock, int arch = 90) {
  static const KernelSource source = make_source();
  const std::vector<u32> input(std::size_t{kInputRows} * kInputPitch, kOnes);
  Outcome outcome{"", std::vector<u32>(kStageBytes / 4)};
  std::array<u64, 2> counters{};
  const auto map = [](const void* base, u64 pitch) {
    return sim::encode_tensor_map({base, DType::bf16, false, {64, 64, 1}, {4 * pitch, 16}, {64, 64, 1}, 128});
  };
  const SpecimenParams params{.input_map = map(input.data(), kInputPitch),
                              .output_map = map(outcome.output.data(), kInputWords),
                              .input = input.data(),
                              .empty = nullptr,
                              .output = outcome.output.data(),
                              .counters = counters.data(),
                              .k = 0,
                              .which = which,
                              .faulty = faulty};
  sim::Launch launch{&sim::gpu(arch), shape, &params, sizeof params, {}, seed};
  launch.memory.emplace_back("A", input.data(), Matrix{DType::f32, kInputRows, kInputWords, 1, kInputPitch, 1},
                             Access::read);
  launch.memory.emplace_back("B", nullptr, Matrix{DType::bf16, kInputRows, 0}, Access::read);
  launch.memory.emplace_back("D", params.output, kStageBytes, Access::read_write);
  launch.memory.emplace_back("the counters", params.counters, sizeof counters, Access::read_write);
  try {
    sim::run_kernel(source, launch);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::failed);
    outcome.report = error.what();
  }
  return outcome;
}

enum class Seen : u8 { always, under_some_seed };

struct Case {
  const char* name;
  Which which;
  const char* words;                 // that the report has
  std::vector<const char*> marks{};  // of the lines that it names; by default the case's own
  Seen seen = Seen::always;
  LaunchShape shape = kOneBlock;
  int arch = 90;
};

#define CASE(name, ...) \
  Case { #name, Which::name, __VA_ARGS__ }

std::vector<Case> cases() {
  constexpr Seen kAlways = Seen::always;
  constexpr Seen kSometimes = Seen::under_some_seed;
  return {
      CASE(read_past_the_end, "outside the operands"),
      CASE(read_row_padding, "at byte 128 of A, which spans 9200 bytes but has a gap"),
      CASE(write_an_input, "at byte 0 of A, which is an input"),
      CASE(misalign_global, "load_global is misaligned"),
      CASE(leave_shared_memory, "at byte 8208, outside shared memory, which has 8208 bytes"),
      CASE(misalign_shared, "store_shared is misaligned"),
      CASE(read_unwritten, "that nothing wrote"),
      CASE(load_when_k_is_zero, "copy_async reads 16 bytes at 0x0, outside the operands"),
      CASE(skip_copy_wait, "still in flight", {"skip_copy_wait", "copy"}),
      CASE(skip_tma_wait, "still in flight", {"skip_tma_wait", "load"}, kSometimes),
      CASE(refill_too_early, "while it is being read by wgmma", {"load", "wgmma"}, kSometimes),
      CASE(reuse_store_buffer, "while it is being read by tma_store", {"reuse_store_buffer", "store"}),
      CASE(skip_proxy_fence, "no fence_async_proxy()", {"wgmma", "fill"}),
      CASE(exit_while_storing, "is still reading its shared memory"),
      CASE(exit_while_loading, "a copy into its shared memory is in flight", {"load"}, kSometimes),
      CASE(misalign_box, "its first coordinate, 4, is not a multiple of 16 bytes"),
      CASE(expect_too_many_arrivals, "waits for the mbarrier at byte 8192, whose phase 0 lacks 1 of 2 arrivals"),
      CASE(skip_named_barrier, "waits for barrier 3, which has 2 of 4 warps"),
      CASE(wait_for_a_later_block, "blocks that are not resident", {}, kSometimes, {3, 1, kWarpSize}),
      CASE(take_too_many_registers, "waits for 72 more registers a thread", {}, kAlways, {1, 1, 384}),
      CASE(exit_before_peer, "exited while a peer could still reach it", {}, kSometimes, kTwoPeers),
      CASE(arrive_before_init, "finds no mbarrier", {}, kSometimes, kTwoPeers),
      CASE(touch_accumulator, "changed an accumulator", {"touch_accumulator", "wgmma"}),
      CASE(touch_fragment, "changed its fragment of A", {"touch_fragment", "wgmma_from_registers"}),
      CASE(skip_wgmma_fence, "no wgmma_fence()", {"wgmma"}),
      CASE(skip_grid_wait, "wait_for_prior_grid()", {}, kAlways, {1, 1, kWarpSize, 0, true}),
      CASE(diverge, "needs the whole warp"),
      CASE(use_hopper_on_ampere, "needs sm_90, but runs on sm_80", {}, kAlways, kOneBlock, 80),
  };
}

class Report : public testing::TestWithParam<Case> {};

// The twin runs straight after each fault, which shows too that a report leaves the process usable.
TEST_P(Report, NamesTheFaultAndSparesItsTwin) {
  const Case& test = GetParam();
  u64 reports = 0;
  for (u64 seed = 0; seed < kSeeds; ++seed) {
    const std::string report = run(test.which, true, seed, test.shape, test.arch).report;
    ASSERT_EQ(run(test.which, false, seed, test.shape, test.arch).report, "");
    if (report.empty()) continue;
    ++reports;
    ASSERT_THAT(report, HasSubstr(fmt::format("kernel specimens, seed {}:", seed)));
    ASSERT_THAT(report, ContainsRegex("block [0-9]+, warps? [0-9]"));
    ASSERT_THAT(report, HasSubstr(test.words));
    for (const char* mark : test.marks.empty() ? std::vector{test.name} : test.marks) {
      ASSERT_THAT(report, ContainsRegex(line_of(mark) + "[^0-9]"));
    }
  }
  EXPECT_GE(reports, test.seen == Seen::always ? kSeeds : 1);
}

INSTANTIATE_TEST_SUITE_P(Simulator, Report, testing::ValuesIn(cases()),
                         [](const auto& test) { return std::string(test.param.name); });

/// Under how many seeds some thread's answer is not `right`.
u64 wrong_answers(Which which, bool faulty, u32 right) {
  u64 wrong = 0;
  for (u64 seed = 0; seed < kSeeds; ++seed) {
    const Outcome outcome = run(which, faulty, seed);
    EXPECT_EQ(outcome.report, "");
    if (std::count(outcome.output.begin(), outcome.output.end(), right) != kWarpgroupSize) ++wrong;
  }
  return wrong;
}

TEST(MissingWait, SumsReadMidBatchAreWrong) {
  EXPECT_EQ(wrong_answers(Which::read_sums_early, false, std::bit_cast<u32>(16.0F)), 0);
  EXPECT_EQ(wrong_answers(Which::read_sums_early, true, std::bit_cast<u32>(16.0F)), kSeeds);
}

TEST(MissingWait, ARaceBetweenWarpsGivesAWrongAnswer) {
  EXPECT_EQ(wrong_answers(Which::skip_block_barrier, false, kOnes), 0);
  EXPECT_GT(wrong_answers(Which::skip_block_barrier, true, kOnes), 0);
}

TEST(Undefined, BytesAreNaNsUntilTheyAreWritten) {
  EXPECT_EQ(wrong_answers(Which::use_undefined, false, kOnes), 0);
  EXPECT_EQ(wrong_answers(Which::use_undefined, true, 0xffffffff), 0);
}

std::vector<u32> order_of_threads(u64 seed) {
  const Outcome outcome = run(Which::take_tickets, false, seed, {32, 1, 64});
  EXPECT_EQ(outcome.report, "");
  return outcome.output;
}

TEST(Seed, EqualOnesRepeatAndDifferentOnesReorder) {
  std::set<std::vector<u32>> orders;
  for (u64 seed = 0; seed < kSeeds; ++seed) {
    const std::vector<u32> order = order_of_threads(seed);
    EXPECT_EQ(order, order_of_threads(seed));
    EXPECT_EQ(std::set(order.begin(), order.end()).size(), 32 * 64);
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), kSeeds);
}

TEST(Seed, CallingThreadsDoNotDisturbEachOther) {
  std::array<std::vector<u32>, 8> orders;
  std::vector<std::thread> callers;
  callers.reserve(orders.size());
  for (auto& order : orders) callers.emplace_back([&order] { order = order_of_threads(7); });
  for (std::thread& caller : callers) caller.join();
  EXPECT_THAT(orders, Each(order_of_threads(7)));
}

TEST(Launch, RefusesWhatTheDriverWould) {
  const auto report = [](LaunchShape shape, int arch) { return run(Which::diverge, false, 0, shape, arch).report; };
  EXPECT_THAT(report({1, 1, 416}, 90), HasSubstr("416 threads a block, but must have 1 to 384"));
  EXPECT_THAT(report({3, 2, 32}, 90), HasSubstr("not whole clusters of 2"));
  EXPECT_THAT(report({2, 2, 32}, 89), HasSubstr("2 blocks a cluster"));
  for (const auto& [arch, limit] : {std::pair{80, 166912}, {86, 101376}, {89, 101376}, {90, 232448}}) {
    EXPECT_EQ(report({1, 1, 32, limit}, arch), "");
    EXPECT_THAT(report({1, 1, 32, limit + 1}, arch), HasSubstr("bytes of shared memory"));
  }
}

}  // namespace
}  // namespace raddle::detail::specimens
