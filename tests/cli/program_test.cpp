// The program, as a user runs it.
#include <gmock/gmock.h>

#include "raddle/view.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Pair;
using testing::StartsWith;

constexpr const char* kNoGpu = "CUDA_VISIBLE_DEVICES=";
constexpr const char* kTwoRows = "class,name,m,n,k,a,b\nx,=one,72,40,136,row,column\ny,two,33,24,40,column,row\n";

class Program : public testing::Test {
 protected:
  Program() { scratch_.write("suite.csv", kTwoRows); }

  std::string run(const std::string& arguments, const std::string& variables = "") const {  // NOLINT
    return scratch_.succeed(arguments, variables);
  }

  Scratch scratch_;
};

TEST_F(Program, ProfileFallsBackToTheCpuAndWritesCutlassColumns) {
  EXPECT_THAT(run("profile --m=0,128 --n=128 --k=8192 --A=f16 --output=data.csv", kNoGpu),
              testing::AllOf(HasSubstr("falls back to the CPU"), HasSubstr("host time")));
  EXPECT_THAT(scratch_.read("data.gemm.csv"),
              StartsWith("Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,"
                         "beta,split_k_mode,split_k_slices,batch_count,raster_order,runtime_input_datatype_a,"
                         "runtime_input_datatype_b,use_pdl,enable_sm90_mixed_dtype_shuffle_test,swizzle_size,op_class,"
                         "accum,cta_m,cta_n,cta_k,cluster_m,cluster_n,cluster_k,cluster_m_fallback,cluster_n_fallback,"
                         "cluster_k_fallback,stages,warps_m,warps_n,warps_k,inst_m,inst_n,inst_k,min_cc,max_cc,Bytes,"
                         "Flops,Flops/Byte,Runtime,GB/s,GFLOPs,"));
  const std::vector<Row> rows = scratch_.table("data.gemm.csv");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_THAT(rows[1], IsSupersetOf(Row{{"Problem", "2"},
                                        {"Disposition", "passed"},
                                        {"Bytes", "4227072"},
                                        {"Flops", "268468224"},
                                        {"Flops/Byte", "63"},
                                        {"clock", "host"}}));
}

TEST_F(Program, ProfileDescribesTheKernelThatRan) {
  run("profile --device=sim --m=200 --n=136 --k=328 --kernels='pingpong_128x128x64_1x1*_ab_,"
      "cooperative_128x128x64_1x1*_ab_' --split_k_slices=2 --split_k_mode=serial --raster_order=along_m "
      "--profiling-enabled=false --output=data");
  std::map<std::string, std::string> warps;
  for (const Row& row : scratch_.table("data.gemm.csv")) {
    EXPECT_THAT(row, IsSupersetOf(Row{{"Disposition", "passed"},
                                      {"cta_m", "128"},
                                      {"cta_n", "128"},
                                      {"Runtime", ""},
                                      {"split_k_mode", "serial"},
                                      {"split_k_slices", "2"},
                                      {"raster_order", "along_m"}}));
    warps[row.at("Operation").substr(5, 4)] = row.at("warps_m");
  }
  EXPECT_THAT(warps, ElementsAre(Pair("coop", "8"), Pair("ping", "4")));
}

TEST_F(Program, BenchWritesTheFileNamedAndHasNoRatioWithoutAGpu) {
  run("bench suite.csv --device=cpu --dtype=s8 --output=out.txt");
  EXPECT_THAT(scratch_.read("out.txt"), StartsWith("class,name,m,n,k,a,b,kernel,"));
  const std::vector<Row> rows = scratch_.table("out.txt");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_THAT(rows[0],
              IsSupersetOf(Row{{"name", "'=one"}, {"disposition", "passed"}, {"baseline_us", ""}, {"ratio", ""}}));
  EXPECT_GT(std::stod(rows[0].at("time_us")), 0);

  run("bench suite.csv --device=cpu --class=Y --output=out.txt");
  EXPECT_THAT(scratch_.table("out.txt"), ElementsAre(testing::Contains(Pair("name", "two"))));
}

TEST_F(Program, BenchHasAVerifiedBaselineOnAGpu) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  scratch_.write("more.csv", "m,n,k,batches,has_bias\n72,40,136,3,false\n72,40,136,1,true\n");
  for (const std::string suite : {"suite.csv", "more.csv"}) {
    const Finished finished = scratch_.raddle("bench --output=out.csv " + suite);
    EXPECT_EQ(finished.exit_code, 0) << finished.err;
    EXPECT_THAT(finished.out, HasSubstr("geomean"));
    for (const Row& row : scratch_.table("out.csv")) EXPECT_NE(row.at("ratio"), "") << finished.err;
  }
}

TEST_F(Program, ASuitesBatchAndBiasReachTheLogAndTheTuningFile) {
  const std::string tuned = "RADDLE_TUNING_FILE=tuned.json";
  scratch_.write("more.csv", "m,n,k,batches,has_bias\n72,40,136,3,true\n");
  run("tune more.csv --device=sim --kernels=multistage --candidates=1 --log=log.csv", tuned);
  const auto both = ElementsAre(IsSupersetOf(Row{{"batches", "3"}, {"has_bias", "true"}, {"disposition", "passed"}}));
  EXPECT_THAT(scratch_.table("log.csv"), both);
  EXPECT_THAT(run("bench log.csv --device=sim --output=out.csv", tuned), HasSubstr("Tuned: 1 of 1 rows"));
  EXPECT_THAT(scratch_.table("out.csv"), both);
  const std::string explain = "explain --device=sim --m=72 --n=40 --k=136 ";
  EXPECT_THAT(run(explain + "--batch_count=3 --bias=bf16", tuned), HasSubstr("RADDLE_TUNING_FILE"));
  for (const char* other : {"--batch_count=3", "--bias=bf16"}) {
    EXPECT_THAT(run(explain + other, tuned), testing::Not(HasSubstr("RADDLE_TUNING_FILE")));
  }
}

TEST_F(Program, WarmBuildsATuningFilesKernelsEvenForAnotherGpu) {
  const std::string tuned = std::string("RADDLE_TUNING_FILE=") + RADDLE_SOURCE_DIR + "/tests/cli/tuning-v1.json";
  const std::string warm = "warm --arch=sm_90 --m=7 --n=256 --k=4096";
  const auto has_its_kernel = HasSubstr("sm90_cooperative_128x128x64_1x1_s4_w8x1_ab_bf16_bf16_tnt\n");
  EXPECT_THAT(run(warm, tuned), has_its_kernel);
  EXPECT_THAT(run(warm), testing::Not(has_its_kernel));
}

TEST_F(Program, TheLibraryRunsWhatTuneSaved) {
  const std::string device = cuda_device_count() > 0 ? " --device=cuda" : " --device=sim";
  const std::string tuned = "RADDLE_TUNING_FILE=tuned.json";
  // The planner never picks this family on Hopper, nor this raster group.
  EXPECT_THAT(
      run("tune suite.csv --name=one --kernels=multistage --swizzle_size=5 --candidates=2 --log=log.csv" + device,
          tuned),
      HasSubstr("Pick's time / best time over 1 rows"));
  const std::vector<Row> log = scratch_.table("log.csv");
  ASSERT_EQ(log.size(), 2);
  EXPECT_EQ(log[0].at("pick") + log[1].at("pick"), "10");
  const Row& winner = log[std::stod(log[1].at("final_us")) < std::stod(log[0].at("final_us")) ? 1 : 0];

  const std::string profile = "profile --m=72 --n=40 --k=136 --output=data.csv" + device;
  run(profile, tuned);
  EXPECT_THAT(scratch_.table("data.gemm.csv").at(0),
              IsSupersetOf(Row{{"Operation", winner.at("kernel")}, {"swizzle_size", "5"}, {"Disposition", "passed"}}));
  EXPECT_THAT(run("bench suite.csv --name=one" + device, tuned), HasSubstr("Tuned: 1 of 1 rows"));
  EXPECT_THAT(run("explain --m=72 --n=40 --k=136" + device, tuned), HasSubstr("RADDLE_TUNING_FILE"));
  EXPECT_THAT(run("explain --m=72 --n=40 --k=136" + device), testing::Not(HasSubstr("RADDLE_TUNING_FILE")));
}

TEST_F(Program, OnAGpuCallsFollowAForeignKernelUnlessBackToBack) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
  EXPECT_THAT(run("bench suite.csv --name=one --output=out.csv"), HasSubstr("follows a foreign kernel"));
  const Row row = scratch_.table("out.csv").at(0);
  EXPECT_THAT(row, IsSupersetOf(Row{{"window_ms", "2"}, {"disposition", "passed"}}));
  EXPECT_GT(std::stod(row.at("foreign_us")), 0);
  EXPECT_THAT(run("bench suite.csv --name=one --output=out.csv --back-to-back"), HasSubstr("back to back"));
  EXPECT_EQ(scratch_.table("out.csv").at(0).at("foreign_us"), "");
}

TEST_F(Program, FlagsWithNothingToDoAreNamed) {
  const std::string profile = "profile --m=8 --n=8 --k=8 --device=cpu ";
  for (const auto& [flags, unused] : std::vector<std::pair<std::string, std::string>>{
           {"--append", "--append has no effect"},
           {"--tags=a:b", "--tags has no effect"},
           {"--sm-count=4", "--sm_limit has no effect"},
           {"--profiling-iterations=2 --profiling-duration=5", "--profiling-duration has no effect"},
           {"--profiling-enabled=false --warmup-iterations=2", "--warmup-iterations has no effect"},
           {"--mode=trace --verification-enabled", "--verification-enabled has no effect"},
           {"--A=e4m3 --recipe=block,block_1d --fast_accum --mode=enumerate", "--fast_accum has no effect under block"},
           {"--device-info", "--m has no effect"},
       }) {
    const Finished finished = scratch_.raddle(profile + flags);
    EXPECT_EQ(finished.exit_code, 0) << flags;
    EXPECT_THAT(finished.err, HasSubstr(unused)) << flags;
  }
  EXPECT_EQ(scratch_.raddle(profile + "--min-iterations=7 --profiling-duration=0 --tags=a:b --output=data").err, "");
  EXPECT_EQ(scratch_.table("data.gemm.csv").at(0).at("iterations"), "7");
  scratch_.write("typed.csv", "m,n,k,DType,notes\n8,8,8,f16,\n");
  const std::string notes = scratch_.raddle("bench typed.csv --device=cpu").err;
  EXPECT_THAT(notes, testing::AllOf(HasSubstr("'dtype' is ignored"), testing::Not(HasSubstr("notes"))));
  run("bench suite.csv --device=cpu --window-ms=0.5 --output=out.csv");
  EXPECT_THAT(scratch_.table("out.csv").at(0), IsSupersetOf(Row{{"window_ms", "0.5"}, {"foreign_us", ""}}));
}

TEST_F(Program, ListsPastTheirLimitsAreRefused) {
  const auto repeated = [](const std::string& text, int count) {
    std::string all;
    for (int done = 0; done < count; ++done) all += text;
    return all;
  };
  std::string patterns;
  for (int number = 0; number <= 100'000; ++number) patterns += std::to_string(number) + "\n";
  scratch_.write("patterns.txt", patterns);
  scratch_.expect_refusal("profile --kernels-file=patterns.txt", "at most 100000 patterns");
  scratch_.write("wide.csv", "kernel,m" + repeated(",x", 300) + "\n,8\n");
  scratch_.expect_refusal("profile --testlist-file=wide.csv", "at most 256 columns");
  scratch_.write("sizes.txt", repeated("8x8x8\n", 65'536));
  scratch_.write("list.csv", "kernel,operation,problem-sizes-file\n" + repeated(",grouped_gemm,sizes.txt\n", 62));
  scratch_.expect_refusal("profile --testlist-file=list.csv --mode=enumerate", "at most 4000000 groups");
}

TEST_F(Program, SkippedRowsAreReportedAHundredTimesAtMost) {
  const Finished finished =
      scratch_.raddle("profile --m=1:150 --mode=enumerate --arch=sm_90 --kernels=nothing --output=data");
  EXPECT_EQ(occurrences(finished.err, "not_supported"), 100);
  EXPECT_EQ(scratch_.table("data.gemm.csv").size(), 150);
}

TEST_F(Program, TuneWithNoMatchClaimsNoWinners) {
  const Finished finished = scratch_.raddle("tune suite.csv --device=sim --kernels=nothing");
  EXPECT_EQ(finished.exit_code, 2);
  EXPECT_THAT(finished.out, testing::AllOf(HasSubstr("No row has a winner"), testing::Not(HasSubstr("Saved"))));
}

TEST_F(Program, ExplainPlansWithoutAGpu) {
  const Finished finished = scratch_.raddle("explain --m=4096 --n=4096 --k=4096", kNoGpu);
  EXPECT_EQ(finished.exit_code, 0);
  EXPECT_THAT(finished.err, HasSubstr("no GPU was found"));
  EXPECT_EQ(finished.out, run("explain --m=4096 --n=4096 --k=4096 --arch=sm_90"));
  EXPECT_THAT(run("explain --arch=sm_86"), HasSubstr("sm86_multistage"));
}

TEST_F(Program, ExplainCountsTilesAndNamesOnlyWhatWasForced) {
  const std::string explain = "explain --arch=sm_90 --m=128 --n=128 ";
  const std::string one_tile = explain + "--kernels=cooperative_128x128x64_1x1 ";
  EXPECT_THAT(run(one_tile + "--k=64"), HasSubstr(" 1 tile of 128x128, in 1 step of 64\n     1 block of"));
  EXPECT_THAT(run(one_tile + "--k=256 --split_k_mode=serial --split_k_slices=2"),
              HasSubstr(" 1 tile of 128x128, in 4 steps of 64; K is split for 1, into 2 shares in all"));
  EXPECT_THAT(scratch_.raddle(explain + "--k=64 --split_k_slices=16", kNoGpu).err,
              HasSubstr("runs 128x128x64 with 16 slices: there are more"));
}

TEST_F(Program, KernelsListsAndChecks) {
  const std::string all = run("kernels --all --arch=sm_90");
  for (const char* part : {"_tf32_", "_i8_i32_", "_f16_f16_ntn", "multistage"}) EXPECT_THAT(all, HasSubstr(part));
  EXPECT_THAT(scratch_.raddle("kernels --arch=sm_90").err, HasSubstr("whole catalogue"));
  const std::string first = all.substr(0, all.find('\n'));
  EXPECT_THAT(run("kernels --all --arch=sm_90 --check --kernels=" + first),
              HasSubstr("1 kernels checked, 0 with faults"));
}

TEST_F(Program, KernelsLeavesOutTheTypesThatAGpuLacks) {
  EXPECT_THAT(run("kernels --all --arch=sm_80"), testing::AllOf(HasSubstr("_bf16_"), testing::Not(HasSubstr("e4m3"))));
  scratch_.expect_refusal("kernels --A=e4m3 --arch=sm_80", "raddle: kernels: A is e4m3");
}

TEST_F(Program, AWorkbookIsToldFromASuite) {
  scratch_.write("book.xlsx", std::string("PK\3\4\0\0xl/workbook.xml", 21));
  scratch_.expect_refusal("bench book.xlsx --device=cpu", "save it as CSV");
}

TEST_F(Program, WarmFillsTheCacheOrSaysThatItCannot) {
  const std::string warm = "warm --arch=sm_90 --m=1 --n=64 --k=65";  // a repack too, so workers do the job
  const std::string printed = run(warm, "RADDLE_CACHE_DIR=.");
  std::vector<std::string> files = scratch_.files();
  std::erase(files, "suite.csv");
  EXPECT_GE(files.size(), 2);
  EXPECT_THAT(printed, HasSubstr(std::to_string(files.size()) + " kernels for sm_90"));

  const Finished finished =
      scratch_.raddle("warm --arch=sm_90 --m=1 --n=64 --k=64", "RADDLE_CACHE_DIR=suite.csv/cache");
  EXPECT_EQ(finished.exit_code, 1);
  EXPECT_THAT(finished.err, HasSubstr("cannot write to the cache"));

  const Finished full =
      scratch_.raddle("warm --arch=sm_90 --operation=transpose", "RADDLE_CACHE_DIR=. RADDLE_CACHE_MB=0");
  EXPECT_EQ(full.exit_code, 1);
  EXPECT_THAT(full.err, HasSubstr("did not keep 1 kernel"));
}

TEST_F(Program, LayoutPrintsItsResultFirst) {
  EXPECT_THAT(run("layout 'composition((4,3):(3,1), 4:2)'"), StartsWith("(2,2):(6,1)\n"));
}

TEST_F(Program, BadUsageExitsWith2AndSaysWhy) {
  scratch_.write("bad.csv", "m,n,k\n1,2,three\n");
  scratch_.write("huge.csv", std::string((16 << 20) + 1, '\n'));
  for (const auto& [arguments, message] : std::vector<std::pair<const char*, const char*>>{
           {"", "a command is needed"},
           {"profile --colour=red", "--colour"},
           {"profile --m= --n=4", "--m= has no value"},
           {"profile --m=-4", "--m is '-4'"},
           {"profile --alpha=nan", "--alpha is 'nan'"},
           {"profile --C=void --beta=1", "--beta is 1"},
           {"profile --A=f16 --B=bf16 --device=cpu", "f16"},
           {"profile --device=tpu", "--device is 'tpu'"},
           {"profile --device=cpu --kernels=pingpong", "--device=sim"},
           {"profile --device=sim --kernels=nothing", "nothing"},
           {"profile --device=cpu --m=2147483647 --n=2147483647", "too large"},
           {"profile --device=cpu --output=missing/data.csv", "cannot write missing/data.gemm.csv"},
           {"bench missing.csv", "cannot read missing.csv"},
           {"bench huge.csv", "16 MB"},
           {"bench bad.csv", "bad.csv: line 2, column 3"},
           {"bench suite.csv --class=z", "no row"},
           {"bench suite.csv --window-ms=0", "--window-ms is '0'"},
           {"bench suite.csv --device=cpu --output=./suite.csv", "the suite itself"},
           {"tune suite.csv --device=cpu", "use cuda or sim"},
           {"tune suite.csv --device=sim --output=bad.csv", "is damaged"},
           {"explain --arch=sm_70", "--arch is 'sm_70'"},
           {"kernels --arch=sm_80 --kernels=pingpong", "no kernel"},
           {"warm suite.csv --m=4", "excludes"},
           {"layout 'composition('", "column"},
       }) {
    scratch_.expect_refusal(arguments, message);
  }
  EXPECT_EQ(scratch_.read("suite.csv"), kTwoRows);
}

TEST_F(Program, AFailedRunExitsWith1) {
  const Finished finished = scratch_.raddle("profile --device=cpu --m=100000000 --n=100000000 --k=1");
  EXPECT_EQ(finished.exit_code, 1);
  EXPECT_THAT(finished.err, HasSubstr("out of memory: the operands need"));
  EXPECT_EQ(scratch_.raddle("profile --device=cuda", kNoGpu).exit_code, 1);
}

}  // namespace
}  // namespace raddle::test
