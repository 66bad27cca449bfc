#include "src/ops/gemm/planner/tuning.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "kernels/gemm/names.hpp"
#include "raddle/error.hpp"
#include "src/core/small_file.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kKernel = "sm90_cooperative_128x128x64_1x1_s4_w8x1_ab_bf16_bf16_tnt";
constexpr Schedule kOddSchedule{Split::serial, 7, Raster::along_m, 3};  // one that the planner would not choose

Problem problem_of(std::int64_t m) {
  return {.a = {DType::bf16, m, 4096, 1, 4096, 1},
          .b = {DType::bf16, 4096, 256, 1, 1, 4096},
          .d = {DType::bf16, m, 256, 1, 256, 1}};
}

std::string with_entries(const std::string& entry, int count) {
  std::string text = R"({"format":"raddle-tuning","version":1,"entries":[)" + entry;
  for (int done = 1; done < count; ++done) text.append(",").append(entry);
  return text + "]}";
}

class TuningFile : public testing::Test {
 protected:
  TuningFile() {
    gpu_.name = "Test card";
    scratch_.write("t.json", read_small_file(RADDLE_SOURCE_DIR + std::string("/tests/cli/tuning-v1.json")));
  }

  Tuning open() {
    return {path_, [this](const std::string& message) { warnings_.push_back(message); }};
  }
  Schedule schedule_for(const Tuning& tuning, std::int64_t m, const Preferences& preferences = {}) const {
    return tuning.assembly_for(problem_of(m), gpu_, preferences).choice.value().schedule;
  }
  [[nodiscard]] Schedule planners(std::int64_t m, const Preferences& preferences = {}) const {
    return assemble(problem_of(m), gpu_, preferences).choice.value().schedule;
  }
  void save(std::int64_t m, const Schedule& schedule = kOddSchedule) const {
    save_winners(path_, std::vector<Winner>{{&gpu_, problem_of(m), kKernel, schedule, 1}});
  }

  test::Scratch scratch_;
  std::string path_ = scratch_.path("t.json");
  Gpu gpu_ = reference_gpu(90);
  std::vector<std::string> warnings_;
};

TEST_F(TuningFile, Version1Applies) {
  const Assembly steps = open().assembly_for(problem_of(512), gpu_, {});
  EXPECT_EQ(kernel_name(steps.choice.value().kernel), kKernel);
  EXPECT_EQ(steps.choice.value().schedule, kOddSchedule);
  EXPECT_NE(planners(512), kOddSchedule);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(TuningFile, AppliesOnlyToItsGpuAndProblemWhenNothingIsForced) {
  const Tuning tuning = open();
  for (const Preferences& preferences :
       {Preferences{.sm_limit = 132}, Preferences{.batch_invariant = true}, Preferences{.kernel = kKernel},
        Preferences{.schedule = {.raster_group = 3}}}) {
    EXPECT_EQ(schedule_for(tuning, 512, preferences), planners(512, preferences));
  }
  EXPECT_EQ(schedule_for(tuning, 513), planners(513));
  gpu_.name = "Another card";
  EXPECT_EQ(schedule_for(tuning, 512), planners(512));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(TuningFile, ItsKernelsAreListedForAnyNumberOfTokens) {
  const auto names = [&](const Problem& problem, const Preferences& preferences = {}) {
    std::set<std::string> found;
    for (const auto* kernel : open().kernels_for(problem, gpu_, preferences)) found.insert(kernel->source.name);
    return found;
  };
  EXPECT_TRUE(names(problem_of(7)).contains(kKernel));
  EXPECT_FALSE(names(problem_of(7), {.sm_limit = 132}).contains(kKernel));
  Problem wider = problem_of(7);
  wider.b.columns = wider.d.columns = wider.d.row_stride = 1024;
  EXPECT_FALSE(names(wider).contains(kKernel));
}

TEST_F(TuningFile, WhatIsGoneFallsBackWithOneWarning) {
  const Tuning tuning = open();
  for (const int m : {64, 32, 64}) EXPECT_EQ(schedule_for(tuning, m), planners(m));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("sm90_retired")));
}

TEST_F(TuningFile, SavingReplacesItsOwnEntriesAndKeepsTheRest) {
  constexpr Schedule kOther{Split::serial, 5, Raster::along_n, 2};
  save(512, kOther);
  save(640);
  EXPECT_EQ(schedule_for(open(), 512), kOther);
  EXPECT_EQ(schedule_for(open(), 640), kOddSchedule);
  const std::string text = scratch_.read("t.json");
  for (const char* kept : {"Do not regenerate", "sm90_retired", "spiral", R"("clock":1980)", R"("extra":1)",
                           R"("author":"a later release")", "of a later release"}) {
    EXPECT_THAT(text, HasSubstr(kept));
  }
  EXPECT_THAT(text, testing::Not(HasSubstr("12.5")));
  EXPECT_THAT(scratch_.files(), ElementsAre("t.json"));
}

TEST_F(TuningFile, ASlowerWinnerReplacesOnlyAnEntryThatItHasBeaten) {
  constexpr Schedule kOther{Split::serial, 5, Raster::along_n, 2};
  Winner slower{&gpu_, problem_of(512), kKernel, kOther, 1000};
  save_winners(path_, {&slower, 1});
  EXPECT_EQ(schedule_for(open(), 512), kOddSchedule);
  slower.beaten = open().entry(problem_of(512), gpu_);
  save_winners(path_, {&slower, 1});
  EXPECT_EQ(schedule_for(open(), 512), kOther);
}

/// 512 rows in `count` groups, each with a weight of its own.
Problem grouped_problem(int count) {
  Problem problem = problem_of(512);
  problem.a.batch = problem.b.batch = problem.d.batch = count;
  problem.b.batch_stride = count == 1 ? 0 : problem.n() * problem.k();
  problem.groups = Grouping{.count = count, .numbers = {DType::i64, count, 1, 1, 1}};
  return problem;
}

class GroupedTuningFile : public TuningFile {
 protected:
  /// Saves a kernel and a schedule that the planner would not choose.
  void save_multistage(const Problem& problem) const {
    const Candidate odd = candidates(problem, gpu_, {.kernel = "multistage", .schedule = {.raster_group = 5}}).front();
    save_winners(path_, std::vector<Winner>{{&gpu_, problem, kernel_name(odd.kernel), odd.schedule, 1}});
  }
  bool follows_the_file(const Problem& problem, const Preferences& preferences = {}) {
    const Candidate choice = open().assembly_for(problem, gpu_, preferences).choice.value();
    EXPECT_EQ(choice.kernel.uses_wgmma(), choice.schedule.raster_group != 5);
    return !choice.kernel.uses_wgmma();
  }
};

TEST_F(GroupedTuningFile, AnEntryAppliesHoweverTheGroupsAreCounted) {
  Problem problem = grouped_problem(4);
  EXPECT_FALSE(follows_the_file(problem));
  save_multistage(problem);
  EXPECT_TRUE(follows_the_file(problem));
  EXPECT_FALSE(follows_the_file(problem, {.batch_invariant = true}));
  EXPECT_FALSE(follows_the_file(problem, {.sm_limit = 100}));
  EXPECT_FALSE(follows_the_file(grouped_problem(8)));
  problem.groups.value().counting = Counting::ends;
  problem.groups.value().skips_rest = true;
  EXPECT_TRUE(follows_the_file(problem));
  problem.groups.value().counting = Counting::masked;
  EXPECT_FALSE(follows_the_file(problem));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(GroupedTuningFile, OneGroupAndADenseGemmHaveEntriesOfTheirOwn) {
  EXPECT_FALSE(follows_the_file(grouped_problem(1)));
  save_multistage(grouped_problem(1));
  EXPECT_TRUE(follows_the_file(grouped_problem(1)));
  EXPECT_EQ(schedule_for(open(), 512), kOddSchedule);
  EXPECT_THAT(scratch_.read("t.json"), testing::AllOf(HasSubstr("12.5"), HasSubstr("of a later release")));

  // A release that tunes no groups reads the file as if it lacked the field.
  std::string text = scratch_.read("t.json");
  scratch_.write("t.json", text.replace(text.find("\"groups\""), 8, "\"unread\""));
  EXPECT_EQ(schedule_for(open(), 512), kOddSchedule);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(GroupedTuningFile, NoEntryAppliesWhereOnlyTheHopperKernelWillDo) {
  const Problem plain = grouped_problem(4);
  save_multistage(plain);
  std::vector<Problem> others(3, plain);
  others[0].has_second_product = true;
  others[1].gathers = true;
  others[2].gate.role = GateConfig::Role::forward;
  for (const Problem& problem : others) EXPECT_FALSE(follows_the_file(problem));
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_THAT([&] { assemble(others[0], gpu_, open().entry(plain, gpu_)); },
              ThrowsMessage<Error>(HasSubstr("only the Hopper kernel adds a second product")));
}

TEST_F(GroupedTuningFile, AWeightGradientsEntryAppliesToItsTranspose) {
  Problem problem{.a = {DType::bf16, 256, 512, 4, 1, 256},
                  .b = {DType::bf16, 512, 384, 4, 384, 1},
                  .d = {DType::bf16, 256, 384, 4, 384, 1, std::int64_t{256} * 384},
                  .groups = grouped_problem(4).groups};
  problem.groups.value().form = Grouped::k_grouped;
  EXPECT_FALSE(follows_the_file(transposed_problem(problem)));
  save_multistage(problem);
  EXPECT_TRUE(follows_the_file(problem));
  EXPECT_TRUE(follows_the_file(transposed_problem(problem)));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(TuningFile, OneThatIsFullOfRealEntriesOpens) {
  scratch_.write("t.json", "");
  save(512);
  const std::string one = scratch_.read("t.json");
  const std::size_t first = one.find("{\"gpu");
  const std::string entry = one.substr(first, one.find('\n', first) - first) + ",";
  std::string full = one.substr(0, first);
  while (full.size() + entry.size() + one.size() < kMaxFileBytes) full += entry;
  scratch_.write("t.json", full + one.substr(first));
  EXPECT_EQ(schedule_for(open(), 512), kOddSchedule);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(TuningFile, WritersAtTheSameTimeLoseNothing) {
  {
    std::vector<std::jthread> writers;
    for (int m = 600; m < 608; ++m) writers.emplace_back([this, m] { save(m); });
  }
  const Tuning tuning = open();
  for (int m = 600; m < 608; ++m) EXPECT_EQ(schedule_for(tuning, m), kOddSchedule) << m;
}

TEST_F(TuningFile, SavesThroughALinkAndOnlyToRegularFiles) {
  path_ = scratch_.path("link.json");
  ASSERT_EQ(symlink("t.json", path_.c_str()), 0);
  save(640);
  EXPECT_THAT(scratch_.read("t.json"), HasSubstr("[1,640,256]"));
  path_ = scratch_.path("early.json");
  ASSERT_EQ(symlink("new.json", path_.c_str()), 0);
  save(640);
  EXPECT_THAT(scratch_.read("new.json"), HasSubstr("[1,640,256]"));
  path_ = scratch_.path("pipe");
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_THAT([&] { save(640); }, ThrowsMessage<Error>(HasSubstr("not a regular file")));
}

TEST_F(TuningFile, OneThatCannotBeUsedIsReportedAndNeverOverwritten) {
  for (const auto& [text, reason] : std::vector<std::pair<std::string, std::string>>{
           {scratch_.read("t.json").substr(0, 400), "is damaged"},
           {"m,n,k\n1,2,3\n", "is damaged"},
           {"[]", "lacks \"format\""},
           {R"({"format":"raddle-tuning","version":2,"entries":{}})", "has version 2"},
           {R"({"format":"raddle-tuning","version":"1","entries":[]})", "\"version\" must be"},
           {R"({"format":"raddle-tuning","version":1})", "\"entries\" must be"},
           {std::string(100'000, '[') + std::string(100'000, ']'), "nests more than 64"},
           {with_entries("{}", 5'000'000), "more than 1000000 objects and lists"},
           {with_entries("0", 100'001), "more than 100000 entries"},
           {std::string(kMaxFileBytes + 1, ' '), "16 MB"},
       }) {
    scratch_.write("t.json", text);
    warnings_.clear();
    EXPECT_EQ(schedule_for(open(), 512), planners(512));
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(reason)));
    EXPECT_THAT([&] { save(512); }, ThrowsMessage<Error>(HasSubstr(reason)));
    struct stat status {};
    ASSERT_EQ(stat(path_.c_str(), &status), 0);
    EXPECT_EQ(static_cast<std::size_t>(status.st_size), text.size());
  }
}

}  // namespace
}  // namespace raddle::detail
