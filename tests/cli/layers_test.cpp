// `profile` and `bench` for layers.
#include <gmock/gmock.h>

#include "cli/input/problem.hpp"
#include "cli/measure/operands.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail::cli {
namespace {

using test::passed;
using test::Row;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Optional;

class LayerProgram : public testing::Test {
 protected:
  test::Scratch scratch_;
  std::string device_ = test::has_hopper() ? " --device=cuda" : " --device=sim";
};

TEST_F(LayerProgram, EachPassesBesideTheCpuBackEnd) {
  for (const auto& [operation, flags] : std::vector<std::pair<std::string, std::string>>{
           {"linear_backward", "--bias=f32"},
           {"gated_mlp", "--B=int4"},
           {"moe_experts", "--num_groups=4 --top_k=2 --B=e4m3"},
           {"linear_cross_entropy_backward", ""},
       }) {
    const std::vector<Row> rows = scratch_.profile("--m=24 --n=128 --k=256 " + flags + device_, operation);
    ASSERT_THAT(rows, passed(1)) << operation;
    EXPECT_GT(std::stod(rows[0].at("time_us")), 0);
  }
}

TEST_F(LayerProgram, OnTheCpuNothingVouchesForTheResult) {
  constexpr int kBytes = 2 * (2 * 2 * 3 * 32 + 3 * 6 * 3 * 16 * 32);  // three tokens reach six of the experts
  EXPECT_THAT(scratch_.profile("--device=cpu --m=3 --n=16 --k=32 --num_groups=8 --top_k=2", "moe_experts_backward"),
              ElementsAre(IsSupersetOf(Row{{"Disposition", "not_verified"},
                                           {"Flops", std::to_string(3 * 2 * 6 * 3 * 16 * 32)},
                                           {"Bytes", std::to_string(kBytes)}})));
}

TEST_F(LayerProgram, ALayerMayHaveNoTokens) {
  for (const char* operation : {"gated_mlp_backward", "linear_cross_entropy_backward"}) {
    EXPECT_THAT(scratch_.profile("--m=0 --n=128 --k=256" + device_, operation), passed(1)) << operation;
  }
}

TEST_F(LayerProgram, ARowRunsAgainFromItsColumns) {
  const std::string plan = "--mode=enumerate --arch=sm_90";
  for (const auto& [operation, flags] : std::vector<std::pair<std::string, std::string>>{
           {"linear", "--recipe=row --bias=f32"},
           {"gated_mlp_backward", "--B=int4 --zero_points"},
           {"moe_experts", "--num_groups=4 --top_k=2 --B=e4m3:row"},
           {"linear_cross_entropy", "--A=f16"},
       }) {
    const Row row = scratch_.profile(fmt::format("{} --m=24 --n=128 --k=256 {}", plan, flags), operation).at(0);
    std::string again = plan;
    for (const auto& [column, value] : row) {
      const bool is_flag = std::ranges::count(kFlags, "--" + column, &Flag::name) > 0;
      if (is_flag && !value.empty()) again += fmt::format(" --{}={}", column, value);
    }
    EXPECT_THAT(scratch_.profile(again, operation), ElementsAre(row));
  }
}

TEST_F(LayerProgram, BenchAndWarmTakeASuiteOfThem) {
  scratch_.write("suite.csv", "name,m,n,k,num_groups,top_k,b\nsmall,24,128,256,4,2,column\n");
  const std::string suite = " suite.csv --operation=moe_experts";
  EXPECT_THAT(scratch_.succeed("bench --output=out.csv" + suite + device_), HasSubstr("geomean TFLOP/s"));
  const Row row = scratch_.table("out.csv").at(0);
  EXPECT_THAT(row, IsSupersetOf(Row{{"disposition", "passed"}, {"OperationKind", "moe_experts"}, {"top_k", "2"}}));
  EXPECT_NEAR(std::stod(row.at("tflops")) * std::stod(row.at("time_us")) * 1e6 / (2 * 48 * 3 * 128 * 256), 1, 1e-4);
  const auto kernels = [&](const std::string& problem) {
    const std::string printed = scratch_.succeed("warm --arch=sm_90 --operation=moe_experts " + problem);
    return printed.substr(0, printed.find(" are ready"));
  };
  EXPECT_EQ(kernels("out.csv"), kernels("--m=24 --n=128 --k=256 --num_groups=4 --top_k=2"));
}

TEST_F(LayerProgram, ASuiteOfExpertsIsNotQuietlyTakenForGemms) {
  scratch_.write("suite.csv", "m,n,k,num_groups,top_k,b\n8,8,8,4,2,\n");
  const auto finished = scratch_.raddle("bench suite.csv --device=cpu");
  EXPECT_THAT(finished.out, HasSubstr("8x8x8"));
  EXPECT_THAT(finished.err, HasSubstr("the column 'num_groups' is ignored"));
  EXPECT_THAT(scratch_.raddle("bench suite.csv --device=cpu --operation=gated_mlp").err,
              HasSubstr("'top_k' is ignored"));
}

TEST_F(LayerProgram, AGroupSizeWithoutAWeightsFormatIsNoted) {
  scratch_.write("suite.csv", "m,n,k,group_size\n8,8,32,32\n");
  EXPECT_THAT(scratch_.raddle("bench suite.csv --device=cpu").err, HasSubstr("the column 'group_size' is ignored"));
  scratch_.write("suite.csv", "m,n,k,group_size,b\n8,8,32,32,int4\n");
  EXPECT_EQ(scratch_.raddle("bench suite.csv --device=cpu").err, "");
}

TEST_F(LayerProgram, ASuiteAsksForNothingThatTheLayerLacks) {
  for (const auto& [operation, suite, message] : std::vector<std::tuple<std::string, const char*, const char*>>{
           {"moe_experts", "m,n,k\n1,2,3\n", "no column 'num_groups'"},
           {"moe_experts", "m,n,k,num_groups,top_k\n8,8,8,100000,2\n", "line 2, column 4: num_groups is '100000'"},
           {"gated_mlp", "m,n,k,has_bias\n1,2,3,true\n", "line 2, column 4: has_bias is 'true', but must be false for"},
           {"gated_mlp", "m,n,k,a\n1,2,3,column\n", "a is 'column', but must be row"},
           {"linear", "m,n,k,b\n1,2,3,row\n", "b is 'row', but must be column"},
           {"linear", "m,n,k,batches\n1,2,3,2\n", "batches is '2', but must be 1"},
           {"linear --recipe=row", "m,n,k,b\n1,2,3,nf4\n", "no packed weight under a --recipe"},
           {"linear_cross_entropy", "m,n,k,b\n1,2,3,nf4\n", "must be no packed weight"},
           {"linear", "n,k,group_sizes\n1,2,3\n", "no column 'm'"},
           {"linear --kernels=pingpong", "m,n,k\n1,2,3\n", "takes no such flag"},
       }) {
    scratch_.write("suite.csv", suite);
    scratch_.expect_refusal("bench suite.csv --device=cpu --operation=" + operation, message);
  }
}

TEST(LayerBound, CatchesASlightlyWrongRowAndAnUnwrittenElement) {
  const std::unique_ptr<Machine> machine = std::make_unique<Machine>();
  for (const auto& [recipe, factor] : {std::pair{"none", 1.04F}, {"row", 1.25F}}) {
    const Workload layer = parse_workload(
        {{"--operation", "linear"}, {"--m", "64"}, {"--n", "128"}, {"--k", "256"}, {"--recipe", recipe}});
    const Operands operands(*machine, layer, 1 << 20);
    const auto verdict = [&](const std::function<void(std::span<u16>)>& spoil) {
      const auto work = [&] {
        operands.launch({})(0);
        spoil({static_cast<u16*>(operands.view(operands.arrays.at(1), 0).data) + 5 * 128, 128});
      };
      return operands.verify(work, {});
    };
    const auto enlarge = [by = factor](std::span<u16> row) {
      for (u16& bits : row) bits = float_to_bf16(by * float_of(u32{bits} << 16));
    };
    EXPECT_EQ(verdict([](std::span<u16>) {}), std::nullopt);
    EXPECT_THAT(verdict(enlarge), Optional(HasSubstr("of the output")));
    EXPECT_THAT(verdict([](std::span<u16> row) { row[7] = 0xffff; }), Optional(HasSubstr("element 647 of the output")));
  }
}

}  // namespace
}  // namespace raddle::detail::cli
