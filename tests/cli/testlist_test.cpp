// `profile --testlist-file`.
#include "cli/input/sweep.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

constexpr const char* kCutlass =
    "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_void_f16_128x128x64_2x1x1_0_tnn_align8_warpspecialized_pingpong";

class TestlistProgram : public testing::Test {
 protected:
  [[nodiscard]] std::vector<Row> rows(const std::string& list, const std::string& arguments,
                                      const char* file = "data.gemm.csv") const {
    scratch_.write("list.csv", list);
    scratch_.succeed("profile --testlist-file=list.csv --output=data " + arguments);
    return scratch_.table(file);
  }

  Scratch scratch_;
};

TEST_F(TestlistProgram, RunsEachRowsKernelOnItsOwnProblem) {
  const std::string list = fmt::format(
      "operation_name,m,n,k,dtype_a,beta,cluster_m,swizzle_size,raster_order,split_k_slices\r\n"
      "{},256,128,64,f16,0.0,2,2,along_m,1\r\n"
      "cooperative_64x32x64_1x1_s9*_ab_,24,40,256,bf16,0.5,,,,2\r\n",
      kCutlass);
  const std::vector<Row> table = rows(list, "--device=sim --alpha=2 --k=8 --profiling-enabled=false");
  EXPECT_THAT(table, ElementsAre(IsSupersetOf(Row{{"Problem", "1"},
                                                  {"Disposition", "passed"},
                                                  {"m", "256"},
                                                  {"k", "64"},
                                                  {"A", "f16:row"},
                                                  {"alpha", "2"},
                                                  {"cta_m", "128"},
                                                  {"raster_order", "along_m"}}),
                                 IsSupersetOf(Row{{"Problem", "2"},
                                                  {"Disposition", "passed"},
                                                  {"m", "24"},
                                                  {"A", "bf16:row"},
                                                  {"beta", "0.5"},
                                                  {"cta_n", "32"},
                                                  {"split_k_slices", "2"}})));
  EXPECT_THAT(scratch_.raddle("profile --testlist-file=list.csv --mode=enumerate").err,
              HasSubstr("list.csv: these columns are ignored: 'dtype_a'\n"));
}

TEST_F(TestlistProgram, ReadsAListAsSpreadsheetsSaveIt) {
  const std::string plan = "--mode=enumerate --arch=sm_90";
  const std::vector<Row> clean = rows("kernel,m,batch_count,A\n,8:9,2,f16\n,7,,\n", plan);
  ASSERT_EQ(clean.size(), 3);
  EXPECT_THAT(clean[2], IsSupersetOf(Row{{"Problem", "3"}, {"m", "7"}, {"batch_count", "1"}, {"A", "bf16:row"}}));
  EXPECT_EQ(rows("\xef\xbb\xbf\r\nKernel; a ;problem-size::m;Batch-Count;\r\n;f16;\"8,9\";2;\r\n;;;\r\n;;7", plan),
            clean);
  EXPECT_EQ(
      rows("Nightly tests, 12\" rack\n\nkernel,m,batch_count,A\n,8:9,2,f16\nKernel,M,batch_count,A\n,7,,\n", plan),
      clean);
  EXPECT_EQ(rows("kernel\tM\tbatch count\tA\truntime-input-datatype::a\n\t8,9\t2\tf16\tinvalid\n\t7\n", plan), clean);
}

TEST_F(TestlistProgram, ACommaInsideANumberIsNotTakenForAList) {
  const std::string plan = "--mode=enumerate --arch=sm_90";
  for (const char* list :
       {"kernel,k\n,\"4,096\"\n", "kernel;k\n;8,192\n", "kernel;k\n;262,072\n", "kernel;alpha\n;0,5\n"}) {
    scratch_.write("list.csv", list);
    EXPECT_THAT(scratch_.raddle("profile --testlist-file=list.csv " + plan).err, HasSubstr("one number or a list"))
        << list;
  }
  EXPECT_EQ(rows("kernel;k\n;8, 192\n;64,128\n;192,384\n", plan).size(), 6);
  EXPECT_EQ(rows("kernel,k\n,256.0\n", plan).at(0).at("k"), "256");
}

TEST_F(TestlistProgram, EachGroupedRowHasItsOwnSizes) {
  EXPECT_THAT(rows("kernel,problem-sizes,dist\n,[8x8x8][9x8x8],identity\n,[3x8x8]\n",
                   "--operation=grouped_gemm --device=cpu", "data.grouped_gemm.csv"),
              ElementsAre(IsSupersetOf(Row{{"problem-sizes", "[8x8x8][9x8x8]"}, {"dist", "identity"}}),
                          IsSupersetOf(Row{{"problem-sizes", "[3x8x8]"}, {"dist", ""}, {"Disposition", "passed"}})));
}

TEST_F(TestlistProgram, AFaultNamesItsLineAndColumnAndCostsNoFile) {
  std::string longest = "kernel,m\n";
  for (std::size_t row = 0; row <= detail::cli::kMaxTestlistRows; ++row) longest += ",8\n";
  scratch_.write("data.gemm.csv", "old");
  for (const auto& [list, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "line 1, column 1: no header names a flag"},
           {"kernel,m\n", "line 2, column 1: no rows follow the header"},
           {"m,n,k\n8,8,8\n", "line 1, column 1: the first column is 'm'"},
           {"pingpong,8,8\npingpong,9,9\n", "line 1, column 1: no header names a flag"},
           {"kernel,m,problem-size::m\n,8,8\n", "line 1, column 3: a second column is named '--m'"},
           {"kernel,m\n,4,096\n", "line 2, column 3: '096' lies past"},
           {"kernel,m\n,\"8\n", "line 2, column 2: a quote"},
           {"kernel,m,note,n\n,8,,8\n\n,8,,wide\n", "line 4, column 4: --n is 'wide'"},
           {"kernel,m,A\n,1:8:0,f16\n", "line 2, column 2: --m's step"},
           {"kernel,m,A\n,8,c64\n", "line 2, column 3: --A has the type"},
           {"kernel,m,runtime_input_datatype_a\n,8,e4m3\n", "line 2, column 3: --runtime_input_datatype_a is"},
           {"kernel,m\ncutlass_simt,8\n", "line 2, column 1: --kernels has"},
           {fmt::format("kernel,beta\n{},1\n", kCutlass), "line 2, column 2: --beta is 1"},
           {"kernel,operation\n,gemm\n,grouped_gemm\n", "line 3, column 2: --operation is not"},
           {"kernel,m\n,1:600000\n,1:600000\n", "line 3, column 1: a test list may have at most"},
           {longest, "line 100002, column 1: a test list may have at most"},
       }) {
    scratch_.write("list.csv", list);
    scratch_.expect_refusal("profile --device=sim --output=data --testlist-file=list.csv", "list.csv: " + message);
  }
  EXPECT_EQ(scratch_.read("data.gemm.csv"), "old");

  scratch_.write("data.gemm.csv", "kernel,m\n,8\n");
  const std::string profile = "profile --device=cpu --testlist-file=data.gemm.csv ";
  scratch_.expect_refusal(profile + "--output=data", "which is the --testlist-file itself");
  scratch_.expect_refusal(profile + "--kernels=pingpong", "names its own kernels");
  scratch_.expect_refusal(profile + "--operation=transpose", "takes no such flag");
}

}  // namespace
}  // namespace raddle::test
