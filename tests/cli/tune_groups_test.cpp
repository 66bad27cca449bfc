// `raddle tune` on grouped suites, and the calls that then follow its file.
#include <gmock/gmock.h>

#include "cli/commands/tournament.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::SizeIs;

class TunedGroups : public testing::Test {
 protected:
  void write_suite(const std::string& rows) const {
    scratch_.write("suite.csv", "class,name,n,k,group_sizes\n" + rows);
  }

  /// On the simulator, with the tuning file.
  std::string run(const std::string& arguments) const {  // NOLINT
    const Finished finished = scratch_.raddle(arguments + " --device=sim", "RADDLE_TUNING_FILE=tuned.json");
    EXPECT_EQ(finished.exit_code, 0) << arguments << "\n" << finished.err;
    EXPECT_THAT(finished.err, Not(HasSubstr("warning"))) << arguments;
    return finished.out;
  }

  Scratch scratch_;
  std::string layer_ = "explain --operation=moe_experts_backward --m=128 --top_k=2 --num_groups=4 --k=256 --n=128 ";
};

TEST_F(TunedGroups, EachPassRunsItsWinnerAtAnySizesWithTheSameTotal) {
  for (const std::string types : {"", " --dtype=e4m3 --recipe=block"}) {
    write_suite("train,x,48,80,70 0 3\n");
    EXPECT_THAT(run("tune suite.csv --swizzle_size=5 --candidates=1" + types), HasSubstr("Saved 3 winners"));
    write_suite("train,x,48,80,1 40 32\n");
    EXPECT_THAT(run("bench suite.csv --output=out.csv" + types), HasSubstr("Tuned: 3 of 3 rows"));
    EXPECT_THAT(scratch_.table("out.csv"),
                AllOf(SizeIs(3), Each(IsSupersetOf(Row{{"group", "5"}, {"disposition", "passed"}}))));
    EXPECT_THAT(run("bench suite.csv --batch_invariant" + types), Not(HasSubstr("Tuned")));
    write_suite("decode,more-rows,48,80,70 1 3\ndecode,more-groups,48,80,70 0 3 0\n");
    EXPECT_THAT(run("bench suite.csv" + types), Not(HasSubstr("Tuned")));
  }
}

TEST_F(TunedGroups, RowsThatTheHostCannotTellApartShareOneWinner) {
  write_suite("decode,even,40,72,16 16\ndecode,other,24,72,16 16\ndecode,skewed,40,72,31 1\n");
  EXPECT_THAT(run("tune suite.csv --candidates=5 --log=log.csv"), HasSubstr("Saved 2 winners"));
  std::map<std::string, double> sums;
  for (const Row& row : scratch_.table("log.csv")) {
    if (row.at("name") != "other") sums[row.at("kernel")] += std::stod(row.at("final_us"));
  }
  ASSERT_THAT(sums, SizeIs(5));
  run("bench suite.csv --name=skewed --output=out.csv");
  const double chosen = sums.at(scratch_.table("out.csv").at(0).at("kernel"));
  EXPECT_THAT(sums, Each(testing::Pair(testing::_, testing::Ge(chosen * (1 - 1e-5)))));  // the log rounds

  const std::string again = run("tune suite.csv --name=even,skewed --candidates=1 --swizzle_size=5");
  EXPECT_THAT(again, testing::ContainsRegex("even forward +2 .*skewed forward +2 "));
}

TEST_F(TunedGroups, MaskedGroupsHaveEntriesOfTheirOwn) {
  const std::string header = "name,n,k,group_sizes,masked_rows,has_bias\n";
  for (const std::string types : {"", " --dtype=e4m3 --recipe=block"}) {
    scratch_.write("suite.csv", header + "masked,48,80,70 0 3,96,true\n");
    EXPECT_THAT(run("tune suite.csv --swizzle_size=5 --candidates=2" + types), HasSubstr("Saved 1 winner"));
    scratch_.write("suite.csv", header + "masked,48,80,1 96 9,96,true\ndivided,48,80,1 96 9,,true\n");
    EXPECT_THAT(run("bench suite.csv --output=out.csv" + types), HasSubstr("Tuned: 1 of 2 rows"));
    EXPECT_THAT(scratch_.table("out.csv").at(0),
                IsSupersetOf(Row{{"group", "5"}, {"tokens", "106"}, {"masked_rows", "96"}, {"disposition", "passed"}}));
  }
  scratch_.write("suite.csv", header + "masked,48,80,70 0 3,69,true\n");
  scratch_.expect_refusal("tune suite.csv --device=sim", "masked_rows is '69', but must be at least the largest");
}

TEST_F(TunedGroups, TheExpertsLayerFollowsTheFileForPackedWeights) {
  const std::string kernel = "_256x16to128x64_";
  const std::string layer = "explain --operation=moe_experts --m=16 --top_k=2 --num_groups=4 --k=256 --n=128 --B=";
  for (const std::string format : {"int4", "nvfp4"}) {
    scratch_.write("suite.csv", "n,k,group_sizes,b\n256,128,9 0 20 3," + format + "\n");
    EXPECT_THAT(scratch_.succeed(layer + format + " --device=sim"), Not(HasSubstr(kernel)));
    EXPECT_THAT(run("tune suite.csv --candidates=1 --kernels=" + kernel), HasSubstr("Saved 1 winner"));
    EXPECT_EQ(occurrences(run(layer + format), kernel), 1) << format;
  }
  scratch_.write("suite.csv", "n,k,group_sizes,b\n256,128,9 0 20 3,row\n");
  scratch_.expect_refusal("tune suite.csv --device=sim", "must be empty or a packed weight");
}

TEST(OverallWinner, HasTheLeastTimeOfThoseThatFinishedEveryFinal) {
  using namespace detail::cli;
  const auto timed = [](std::initializer_list<double> times) {
    std::vector<Entrant> entrants;
    for (const double time : times) entrants.emplace_back().final_microseconds = time;
    return entrants;
  };
  EXPECT_THAT(overall_winner(std::vector{timed({2, 1, 4, 9}), timed({9, NAN, 5, 3})}), testing::Pair(2, 4.5));
  EXPECT_EQ(overall_winner(std::vector{timed({1, NAN}), timed({NAN, 1})}).second, INFINITY);
}

TEST_F(TunedGroups, ARowWithoutTokensIsReportedAndSkipped) {
  write_suite("decode,idle,40,72,0 0\n");
  scratch_.expect_refusal("tune suite.csv --device=sim", "idle forward: not_supported: it has no tokens");
}

TEST_F(TunedGroups, TheExpertsLayerFollowsTheFileWhereItsGemmIsPlain) {
  write_suite("train,up,256,256,64 64 64 64\ntrain,down,256,128,64 64 64 64\n");
  EXPECT_THAT(scratch_.succeed(layer_ + "--device=sim"), Not(HasSubstr("multistage")));
  run("tune suite.csv --kernels=multistage --candidates=1");
  // The down projection and the input's gradient. The others have a gate or a gather.
  EXPECT_EQ(occurrences(run(layer_), "multistage"), 2);
  EXPECT_THAT(run(layer_ + "--batch_invariant"), Not(HasSubstr("multistage")));
}

TEST_F(TunedGroups, TheExpertsLayerFollowsTheFileInFp8) {
  // The layer's weight gradients are padded already, and are the transposes of the suite's.
  const std::string kernel = "depth_cooperative_64x64";
  write_suite("train,up,256,256,64 64 64 64\ntrain,down,256,128,64 64 64 64\n");
  EXPECT_THAT(scratch_.succeed(layer_ + "--recipe=block --device=sim"), Not(HasSubstr(kernel)));
  run("tune suite.csv --dtype=e4m3 --recipe=block --candidates=1 --kernels=" + kernel);
  EXPECT_EQ(occurrences(run(layer_ + "--recipe=block"), kernel), 2);
}

}  // namespace
}  // namespace raddle::test
