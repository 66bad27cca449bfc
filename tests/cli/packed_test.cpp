// Packed weights in the program: their reference, their flags and their suites.
#include <gmock/gmock.h>

#include "cli/input/problem.hpp"
#include "cli/measure/operands.hpp"
#include "cli/text/text.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail::cli {
namespace {

using test::has_hopper;
using test::passed;
using test::Row;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

TEST(PackedBound, PassesRightAnswersAndCatchesChangedCodes) {
  const std::unique_ptr<Machine> machine = std::make_unique<Machine>();
  for (const std::string_view format : names<WeightFormat>()) {
    Workload workload = parse_types({{"--A", "bf16"}, {"--B", format}});
    workload.m = 5;
    workload.n = 64;
    workload.k = 4096;
    const Operands operands(*machine, workload, 1 << 20);
    const auto verdict = [&] { return operands.verify([&] { operands.launch({})(0); }, {}); };
    EXPECT_EQ(verdict(), std::nullopt) << format;
    const std::vector<char> zeros(16);
    machine->copy(const_cast<void*>(operands.views(0).weight.value().data), zeros.data(), zeros.size());
    EXPECT_NE(verdict(), std::nullopt) << format;
  }
}

class PackedProgram : public testing::Test {
 protected:
  [[nodiscard]] std::vector<Row> rows(const std::string& arguments) const {
    return scratch_.profile("--profiling-enabled=false " + arguments);
  }

  [[nodiscard]] std::vector<Row> bench(const std::string& suite) const {
    scratch_.write("suite.csv", suite);
    scratch_.succeed("bench suite.csv --device=cpu --output=out.csv");
    return scratch_.table("out.csv");
  }

  test::Scratch scratch_;
};

TEST_F(PackedProgram, VerifiesEveryFormatBesideEveryType) {
  EXPECT_THAT(rows("--device=cpu --m=9 --n=70 --k=0,96,200 --A=f16,bf16,f32 --B=int4,int8,fp8,mxfp4,nvfp4,NF4 "
                   "--bias=none,f32"),
              passed(108));
}

TEST_F(PackedProgram, RecordsTheGroupsAndCountsOnlyPackedBytes) {
  const std::vector<Row> found =
      rows("--device=cpu --m=2 --n=64 --k=256 --A=bf16 --B=int4 --group_size=64 --zero_points");
  EXPECT_THAT(found, passed(1));
  constexpr int kBytes = 2 * 2 * (256 + 64) + 64 * (128 + 4 * 3);
  EXPECT_THAT(
      found.at(0),
      IsSupersetOf(
          Row{{"B", "int4:column"}, {"group_size", "64"}, {"zero_points", "true"}, {"Bytes", std::to_string(kBytes)}}));
}

TEST_F(PackedProgram, Int8IsPackedOnlyBesideFloats) {
  const std::string flags = "--device=cpu --m=2 --n=16 --k=32 --B=int8";
  EXPECT_THAT(rows(flags).at(0), IsSupersetOf(Row{{"A", "s8:row"}, {"B", "s8:column"}, {"group_size", ""}}));
  EXPECT_THAT(rows(flags + " --A=f16").at(0), IsSupersetOf(Row{{"B", "int8:column"}, {"group_size", "32"}}));
}

TEST_F(PackedProgram, VerifiesAKernelThatDecodes) {
  const std::vector<Row> found =
      rows(fmt::format("--device={} --m=5 --n=200 --k=576 --B=nvfp4", has_hopper() ? "cuda" : "sim"));
  EXPECT_THAT(found, passed(1));
  EXPECT_THAT(found.at(0).at("Operation"), HasSubstr("nvfp4"));
}

TEST_F(PackedProgram, ExplainShowsWhereWeightsAreExpanded) {
  const auto explain = [&](const std::string& flags) {
    return scratch_.succeed("explain --m=64 --n=512 --k=768 --B=mxfp4 " + flags);
  };
  const auto decodes = AllOf(HasSubstr("mxfp4"), Not(HasSubstr("expand")));
  EXPECT_THAT(explain("--arch=sm_90"), decodes);
  EXPECT_THAT(explain("--arch=sm_80"), HasSubstr("expand"));
  EXPECT_THAT(explain("--arch=sm_90 --group_size=48"), HasSubstr("expand"));
  EXPECT_THAT(explain("--arch=sm_90 --operation=gated_mlp"), AllOf(decodes, HasSubstr("swiglu")));
  EXPECT_THAT(explain("--arch=sm_90 --operation=moe_experts --num_groups=8 --top_k=2"), decodes);
  EXPECT_THAT(explain("--arch=sm_90 --operation=gated_mlp_backward"), HasSubstr("expand"));
}

TEST_F(PackedProgram, ASuiteMixesFormatsAndPlainRows) {
  EXPECT_THAT(
      bench(
          "Shapes\r\nM;N;K;B;Group_Size;Zero_Points\r\n3;64;256;INT4;32;TRUE\r\n3;64;256;nf4;;\r\n3;64;256;row;;\r\n"),
      ElementsAre(IsSupersetOf(Row{{"b", "int4"}, {"group_size", "32"}, {"zero_points", "true"}}),
                  IsSupersetOf(Row{{"b", "nf4"}, {"group_size", "64"}, {"zero_points", "false"}}),
                  IsSupersetOf(Row{{"b", "row"}, {"group_size", ""}, {"disposition", "passed"}})));
}

TEST_F(PackedProgram, AReleasedSuiteMayKeepNotesUnderTheNewColumns) {
  EXPECT_THAT(bench("m,n,k,group_size,zero_points\n3,8,16,large,see below\n"),
              ElementsAre(IsSupersetOf(Row{{"b", "column"}, {"disposition", "passed"}})));
}

TEST_F(PackedProgram, ATunedWinnerAppliesToItsOwnLayoutAlone) {
  const std::string tuned = "RADDLE_TUNING_FILE=tuned.json";
  scratch_.write("suite.csv", "m,n,k,b\n5,200,576,nvfp4\n");
  scratch_.succeed("tune suite.csv --device=sim --swizzle_size=5 --candidates=1 --log=log.csv", tuned);
  EXPECT_THAT(scratch_.table("log.csv"), ElementsAre(IsSupersetOf(Row{{"b", "nvfp4"}, {"group_size", "16"}})));
  const auto follows_the_file = [&](const std::string& flags) {
    const test::Finished finished = scratch_.raddle("explain --device=sim --m=5 --n=200 --k=576 " + flags, tuned);
    EXPECT_EQ(finished.exit_code, 0) << flags;
    EXPECT_THAT(finished.err, IsEmpty()) << flags;
    return finished.out.find("RADDLE_TUNING_FILE") != std::string::npos;
  };
  EXPECT_TRUE(follows_the_file("--B=nvfp4"));
  for (const char* other : {"--B=bf16", "--B=mxfp4", "--B=nvfp4 --group_size=32", "--B=nvfp4 --group_size=48"}) {
    EXPECT_FALSE(follows_the_file(other)) << other;
  }
}

TEST_F(PackedProgram, BadUsageNamesItsCause) {
  const std::string profile = "profile --device=cpu --m=2 --n=16 --k=128 ";
  scratch_.expect_refusal(profile + "--B=int5", "may be a packed weight: int4");
  scratch_.expect_refusal(profile + "--B=int4:row", "its order is column");
  scratch_.expect_refusal(profile + "--B=int4 --A=e4m3", "needs an A of f16, bf16 or f32");
  scratch_.expect_refusal(profile + "--B=int4 --beta=1", "takes no C");
  scratch_.expect_refusal(profile + "--B=int4 --D=f32", "gives a D of A's type");
  scratch_.expect_refusal(profile + "--B=int4 --activation=relu", "takes no activation");
  scratch_.expect_refusal(profile + "--B=int4 --batch_count=2", "takes no batch");
  scratch_.expect_refusal(profile + "--B=nf4 --zero_points", "only in int4 and int8");
  scratch_.expect_refusal(profile + "--group_size=32", "is for a packed weight");
  scratch_.expect_refusal("explain --arch=sm_90 --operation=gated_mlp --m=8 --n=64 --k=64 --B=nf4 --recipe=row",
                          "takes no recipe");
  scratch_.write("suite.csv", "m,n,k,b,zero_points\n3,64,256,nf4,true\n");
  scratch_.expect_refusal("bench suite.csv --device=cpu", "false unless b is int4 or int8");
}

}  // namespace
}  // namespace raddle::detail::cli
