// Grouped products through the program, on each device.
#include <gmock/gmock.h>

#include "raddle/view.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

constexpr const char* kSuite =
    "class,name,n,k,group_sizes\ntrain,even,40,72,16 16\ntrain,ragged,40,72,70 0 3\ndecode,few,24,64,0 2 0 1\n";
constexpr const char* kGrouped = " --operation=grouped_gemm ";

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int done = 0; done < count; ++done) result += text;
  return result;
}

class GroupedProgram : public testing::Test {
 protected:
  GroupedProgram() { scratch_.write("suite.csv", kSuite); }

  std::string run(const std::string& arguments) const { return scratch_.succeed(arguments); }  // NOLINT

  [[nodiscard]] std::vector<Row> profile(const std::string& arguments) const {
    run(std::string("profile --output=data.csv") + kGrouped + arguments);
    return scratch_.table("data.grouped_gemm.csv");
  }

  Scratch scratch_;
};

class GroupedRuns : public GroupedProgram, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  }

  void expect_passes(const std::string& arguments, const char* grouping) const {
    const std::vector<Row> rows = profile(arguments + " --device=" + GetParam());
    ASSERT_THAT(rows, ElementsAre(IsSupersetOf(Row{{"Disposition", "passed"}, {"grouping", grouping}})));
    EXPECT_GT(std::stod(rows[0].at("Runtime")), 0);
    EXPECT_EQ(rows[0].at("cta_m").empty(), GetParam() == "cpu");
  }
};

TEST_P(GroupedRuns, ProfilesGroupsOfRows) {
  expect_passes("--problem-sizes=[70x40x72][0x40x72][3x40x72] --bias=f32 --beta=2 --activation=relu", "rows");
}

TEST_P(GroupedRuns, ProfilesGroupsOfK) {
  expect_passes("--problem-sizes=[40x72x70][40x72x0][40x72x3] --A=bf16:column --B=bf16:row --D=f32 --beta=1", "depth");
}

TEST_P(GroupedRuns, ProfilesAList) {
  expect_passes("--problem-sizes=[70x40x72][0x8x8][5x0x3][9x17x0][3x33x21] --alpha=-2 --beta=0.5", "list");
}

TEST_P(GroupedRuns, BenchGivesEachPassItsRates) {
  const std::string printed = run("bench suite.csv --output=out.csv --device=" + GetParam());
  EXPECT_THAT(printed, AllOf(HasSubstr("geomean TFLOP/s"), Not(HasSubstr("aseline")),
                             testing::ContainsRegex("train +weight_gradient +2/2"),
                             testing::ContainsRegex("decode +forward +1/1")));
  EXPECT_THAT(scratch_.read("out.csv"),
              StartsWith("class,name,pass,groups,tokens,n,k,kernel,split,slices,raster,group,"
                         "time_us,tflops,gbps,disposition,dtype,device,recipe,fast_accum,window_ms,foreign_us,"
                         "masked_rows,b,group_size,zero_points,has_bias\n"));
  const std::vector<Row> rows = scratch_.table("out.csv");
  ASSERT_EQ(rows.size(), 7);
  for (const Row& row : rows) EXPECT_EQ(row.at("disposition"), "passed");
  const Row& decode = rows.back();
  const double microseconds = std::stod(decode.at("time_us"));
  EXPECT_NEAR(std::stod(decode.at("tflops")) * microseconds * 1e6, 2 * 3 * 24 * 64, 1);
  EXPECT_NEAR(std::stod(decode.at("gbps")) * microseconds * 1e3, 2 * (3 * 64 + 2 * 24 * 64 + 3 * 24), 1);
}

INSTANTIATE_TEST_SUITE_P(On, GroupedRuns, testing::Values("cpu", "sim", "cuda"),
                         [](const auto& instance) { return instance.param; });

TEST_F(GroupedProgram, ProfileWritesCutlassColumns) {
  scratch_.write("sizes.txt", "8x16x32\r\n\r\n0x16x32\r\n 4X16X32 \r\n");
  EXPECT_THAT(profile("--device=cpu --problem-sizes-file=sizes.txt"),
              ElementsAre(IsSupersetOf(Row{{"OperationKind", "grouped_gemm"},
                                           {"m", ""},
                                           {"n", "16"},
                                           {"k", "32"},
                                           {"num_groups", "3"},
                                           {"problem-sizes-file", "sizes.txt"},
                                           {"Bytes", std::to_string(2 * (12 * 32 + 2 * 16 * 32 + 12 * 16))},
                                           {"Flops", std::to_string(2 * 12 * 16 * 33)}})));
  EXPECT_THAT(scratch_.read("data.grouped_gemm.csv"),
              StartsWith("Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,num_groups,A,B,C,"
                         "D,alpha,beta,runtime_input_datatype_a,runtime_input_datatype_b,raster_order,swizzle_size,"
                         "use_pdl,problem-sizes,problem-sizes-file,op_class,accum,cta_m,"));
}

TEST_F(GroupedProgram, ProfileSweepsEqualGroupsUpToTheLimit) {
  std::string seen;
  for (const Row& row : profile("--device=cpu --m=0,2 --n=3 --k=0,4 --num_groups=1,65536 --profiling-enabled=false")) {
    EXPECT_EQ(row.at("Disposition"), "passed");
    seen += row.at("m") + row.at("k") + "/" + row.at("num_groups") + " ";
  }
  EXPECT_EQ(seen, "00/1 20/1 04/1 24/1 00/65536 20/65536 04/65536 24/65536 ");
}

TEST_F(GroupedProgram, KernelsNarrowProfileAndBench) {
  const std::string forced = " --device=sim --kernels=multistage";
  run("bench suite.csv --class=decode --output=out.csv" + forced);
  const std::vector<Row> rows = scratch_.table("out.csv");
  ASSERT_EQ(rows.size(), 1);
  const std::string kernel = rows[0].at("kernel");
  EXPECT_THAT(kernel, HasSubstr("multistage"));
  EXPECT_THAT(profile("--device=sim --m=2 --n=24 --k=64 --num_groups=3 --kernels=" + kernel),
              testing::Contains(IsSupersetOf(Row{{"Operation", kernel}, {"Disposition", "passed"}})));
}

TEST_F(GroupedProgram, ExplainKernelsAndWarmAgreeOnTheKernel) {
  const std::string problem = " --function=grouped_gemm --problem-sizes=[8x64x64][0x64x64] --arch=sm_90";
  const std::string warmed = run("warm" + problem);
  const std::string kernel = warmed.substr(warmed.find('\n') + 1);
  const std::string name = kernel.substr(0, kernel.find('\n'));
  EXPECT_THAT(warmed, HasSubstr("2 kernels for sm_90"));  // the first builds the table of groups
  EXPECT_THAT(run("explain" + problem), HasSubstr(name));
  EXPECT_THAT(run("kernels" + problem), HasSubstr(name + "\n"));
  EXPECT_THAT(run("kernels --all" + problem), HasSubstr(name + "\n"));
  EXPECT_THAT(run("kernels --arch=sm_90"), Not(HasSubstr(name + "\n")));
}

TEST_F(GroupedProgram, BadUsageExitsWith2AndSaysWhy) {
  scratch_.write("bad.txt", "1x2x3\n\n1x2\n");
  scratch_.write("empty.txt", "\n");
  scratch_.write("many.txt", repeated("1x1x1\n", 65537));
  scratch_.write("many.csv", "n,k,group_sizes\n1,1," + repeated("1 ", 65537));
  scratch_.write("own.grouped_gemm.csv", "1x1x1\n");
  const std::string grouped = std::string("profile --device=cpu") + kGrouped;
  const std::string list = grouped + "--problem-sizes=[1x2x3][4x5x6] ";
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, const char*>>{
           {"profile --operation=conv2d", "--operation is 'conv2d'"},
           {"profile --num_groups=2", "it is for grouped_gemm, moe_experts"},
           {grouped + "--batch_count=2", "takes no such flag; it is for gemm"},
           {grouped + "--num_groups=0", "from 1 to 65536"},
           {grouped + "--num_groups=65537", "from 1 to 65536"},
           {grouped + "--problem-sizes=1x2x3", "in brackets"},
           {grouped + "--problem-sizes=[1x2x3][1x-2x3]", "group 2 of --problem-sizes is '1x-2x3'"},
           {grouped + "--problem-sizes=[2147483647x2147483647x1]", "too large"},
           {grouped + "--problem-sizes=[2147483647x1x1][1x1x1]", "from 0 to 2147483647"},
           {grouped + "--problem-sizes-file=missing.txt", "cannot read missing.txt"},
           {grouped + "--problem-sizes-file=bad.txt", "bad.txt: line 3 is '1x2'"},
           {grouped + "--problem-sizes-file=empty.txt", "has no sizes"},
           {grouped + "--problem-sizes-file=many.txt", "at most 65536 groups"},
           {grouped + "--problem-sizes-file=own.grouped_gemm.csv --output=own", "--problem-sizes-file itself"},
           {grouped + "--A=tf32", "f16, bf16, f32 or fp8"},
           {grouped + "--A=s8", "f16, bf16 or f32"},
           {grouped + "--bias=f32:column", "must be a row"},
           {list + "--m=4", "in one way"},
           {list + "--problem-sizes-file=bad.txt", "in one way"},
           {list + "--dist=identity", "cannot be identity"},
           {list + "--bias=f32", "has no --bias"},
           {list + "--A=f16 --B=bf16", "one type"},
           {list + "--D=f32:column", "row-major"},
           {list + "--C=f32 --D=bf16 --beta=1", "like its --D"},
           {"bench many.csv", "at most 65536 numbers"},
           {"bench suite.csv --device=sim --split_k_slices=2", "do not split K"},
           {"tune suite.csv --device=sim --split_k_slices=2", "do not split K"},
       }) {
    scratch_.expect_refusal(arguments, message);
  }
}

}  // namespace
}  // namespace raddle::test
