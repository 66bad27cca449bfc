// `profile` in cutlass_profiler's place: its flags and files, and whether the columns are true.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <set>

#include "cli/commands/profile_files.hpp"
#include "cli/commands/target.hpp"
#include "cli/text/text.hpp"
#include "src/core/small_file.hpp"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

namespace cli = detail::cli;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

constexpr const char* kTiny = " --device=cpu --m=8 --n=8 --k=8";

std::string cutlass(const std::string& middle, const std::string& end = "warpspecialized_pingpong") {
  return fmt::format("cutlass3x_sm90_tensorop_gemm_{}_align8_{}", middle, end);
}

class ProfileProgram : public testing::Test {
 protected:
  [[nodiscard]] std::vector<Row> rows(const std::string& arguments) const {
    scratch_.succeed("profile --output=data.csv " + arguments);
    return scratch_.table(file_for(arguments));
  }
  [[nodiscard]] std::vector<Row> planned(const std::string& arguments) const {
    return rows("--mode=enumerate --arch=sm_90 " + arguments);
  }
  static std::string file_for(const std::string& arguments) {
    return arguments.find("grouped_gemm") == std::string::npos ? "data.gemm.csv" : "data.grouped_gemm.csv";
  }

  Scratch scratch_;
};

TEST_F(ProfileProgram, RunsACutlassCommandLineUnchanged) {
  scratch_.succeed(
      "profile --m=128 --n=128 --k=8192 --kernels=cutlass3x_sm90_tensorop_s64x128x16gemm_f16_f16_f32_void_f16_"
      "128x128x64_1x2x1_0_tnn_align8_warpspecialized_pingpong_epi_nosmem --verification-enabled=false --swizzle_size=1 "
      "--output=data.csv --dist=uniform,min:-2.3,max:2.3,scale:-1");
  const std::vector<Row> table = scratch_.table("data.gemm.csv");
  ASSERT_EQ(table.size(), 1);
  EXPECT_THAT(table[0].at("Operation"), StartsWith("sm90_pingpong_128x128x64_1x2_"));
  EXPECT_THAT(table[0], IsSupersetOf(Row{{"Bytes", "4227072"},
                                         {"Flops", "268468224"},
                                         {"Disposition", "not_verified"},
                                         {"A", "f16:row"},
                                         {"B", "f16:column"},
                                         {"D", "f16:column"},
                                         {"warps_m", "4"},
                                         {"threads", "384"},
                                         {"scheduler", "data_parallel"},
                                         {"swizzle_size", "1"}}));
  EXPECT_GT(std::stod(table[0].at("Runtime")), 0);
  for (const char* column : {"registers", "runtime_stddev"}) {
    EXPECT_EQ(table[0].at(column).empty(), table[0].at("clock") == "host") << column;
  }
}

TEST_F(ProfileProgram, EachCutlassNameBringsItsOwnTypes) {
  scratch_.write("names.txt", cutlass("bf16_bf16_f32_f32_f32_64x256x64_2x2x1_0_ntt") + "\r\n\r\n" +
                                  cutlass("s8_s8_s32_s32_s32_128x128x128_2x1x1_3_tnn",
                                          "stream_k_warpspecialized_cooperative_epi_tma"));
  const auto first = IsSupersetOf(Row{{"Problem", "1"},
                                      {"A", "bf16:column"},
                                      {"B", "bf16:row"},
                                      {"D", "f32:row"},
                                      {"cta_n", "256"},
                                      {"cluster_m", "2"},
                                      {"cluster_n", "2"},
                                      {"swap_ab", "false"}});
  const auto second = IsSupersetOf(Row{{"Problem", "1"},
                                       {"A", "s8:row"},
                                       {"accum", "s32"},
                                       {"stages", "3"},
                                       {"warps_m", "8"},
                                       {"split_k_mode", "stream_k"}});
  EXPECT_THAT(planned("--kernels-file=names.txt"), ElementsAre(first, second));
  EXPECT_THAT(planned("--kernels-file=names.txt --A=*:row"), ElementsAre(second));
  scratch_.write("one.txt", cutlass("bf16_bf16_f32_f32_f32_64x256x64_2x2x1_0_ntt"));
  EXPECT_THAT(planned("--kernels-file=names.txt --kernels=" + scratch_.read("one.txt")), ElementsAre(first, second));
  EXPECT_THAT(planned("--kernels-file=one.txt --kernels=cooperative_64x32x64_1x1*_ab_"),
              ElementsAre(first, IsSupersetOf(Row{{"cta_n", "32"}})));
}

TEST_F(ProfileProgram, IgnoresACutlassKernelByItsOwnName) {
  const std::string types = "f16_f16_f32_void_f16_128x128x64_";
  const std::string kernels =
      fmt::format("--kernels={},{}_epi_nosmem", cutlass(types + "1x1x1_0_tnn"), cutlass(types + "2x1x1_0_tnn"));
  EXPECT_THAT(planned(kernels + " --ignore-kernels=nosmem"), ElementsAre(IsSupersetOf(Row{{"cluster_m", "1"}})));
  scratch_.expect_refusal("profile --mode=enumerate --arch=sm_90 --ignore-kernels=align8 " + kernels,
                          "--ignore-kernels leaves no kernel");
}

TEST_F(ProfileProgram, TakesCutlassProfilersLettersForARaster) {
  const std::vector<Row> table = planned("--raster_order=M,N,H --initialization-provider=device");
  ASSERT_EQ(table.size(), 3);
  EXPECT_EQ(table[0].at("raster_order"), "along_m");
  EXPECT_EQ(table[1].at("raster_order"), "along_n");
  EXPECT_EQ(table[2].at("raster_order"), planned("").at(0).at("raster_order"));
}

TEST_F(ProfileProgram, FiltersTakeTheColumnsValues) {
  const std::vector<Row> found =
      planned("--threadblock-shape::m=128 --cta_n=128,144 --warps_m=4 --cluster_k=1 --ignore-kernels=_2x1_");
  ASSERT_GT(found.size(), 2);
  std::set<std::string> widths;
  for (const Row& row : found) {
    EXPECT_THAT(row, IsSupersetOf(Row{{"cta_m", "128"}, {"warps_m", "4"}, {"cluster_m", "1"}, {"cluster_k", "1"}}));
    widths.insert(row.at("cta_n"));
  }
  EXPECT_THAT(widths, ElementsAre("128", "144"));

  const Finished finished =
      scratch_.raddle("profile --device=sim --kernels=pingpong_128x128 --warps_n=2 --output=none");
  EXPECT_EQ(finished.exit_code, 2);
  const std::string reason = "no kernel that matches 'pingpong_128x128' has --warps_n=2: they have warps_n 1";
  EXPECT_THAT(finished.err, HasSubstr(reason));
  EXPECT_THAT(scratch_.table("none.gemm.csv"),
              ElementsAre(IsSupersetOf(Row{{"Disposition", "not_supported"}, {"reason", reason}})));
}

TEST_F(ProfileProgram, ColumnsAgreeWithTheCompiledKernelAndItsLaunch) {
  const cli::Target target = cli::Target::for_planning({{"--device", ""}, {"--arch", "sm_90"}});
  for (const auto& [pattern, warps] : std::vector<std::pair<std::string, int>>{
           {"pingpong_128x128x64_1x2*_ab_", 4}, {"cooperative_128x128x64_1x2_*w8x1_ab_", 8}}) {
    const Row row = rows("--mode=dry_run --arch=sm_90 --split_k_mode=none --kernels=" + pattern).at(0);
    const auto number = [&row](const char* column) { return std::stoi(row.at(column)); };
    const cli::Run run = target.best_run({.m = 1024, .n = 1024, .k = 1024},
                                         {{.schedule = {.split = Split::none}}, {row.at("Operation")}});
    const detail::GemmLaunch& step = *run.gemm_launch();
    EXPECT_EQ(number("threads"), step.launch.threads);
    EXPECT_EQ(number("smem_bytes"), step.launch.shared_bytes);
    EXPECT_EQ(number("blocks"), step.launch.blocks);
    EXPECT_EQ(number("cluster_m") * number("cluster_n") * number("cluster_k"), step.launch.cluster);
    EXPECT_GE(number("smem_bytes"), number("stages") * 2 * number("cta_k") * (number("cta_m") + number("cta_n")));
    EXPECT_EQ(number("threads"), 32 * number("producer_warps") + 128 * number("consumer_warpgroups"));
    EXPECT_THAT(row, IsSupersetOf(Row{{"warps_m", std::to_string(warps)}, {"warps_n", "1"}, {"warps_k", "1"}}));

    const detail::KernelSource source = detail::kernel_of(step.kernel).source;
    EXPECT_THAT(detail::cuda::compile(source).log, HasSubstr(fmt::format("Used {} registers", number("registers"))));
    const std::string ptx = detail::cuda::compile_to_ptx(source);
    EXPECT_THAT(ptx, HasSubstr(fmt::format(".maxntid {}", number("threads"))));
    // In one step, a warpgroup covers its own share of the tile. So the instructions say how many warps share it.
    const std::size_t first = ptx.find("wgmma.mma_async");
    const int issued = occurrences(ptx.substr(first, ptx.find("wgmma.commit_group", first) - first),
                                   fmt::format(".m{}n{}k{}.", number("inst_m"), number("inst_n"), number("inst_k")));
    EXPECT_EQ(issued * number("inst_m") * number("inst_n") * number("inst_k") * number("warps_m") / 4,
              number("cta_m") * number("cta_n") * number("cta_k"));
  }
}

/// As docs/profiler.md says.
std::string flags_from(const Row& row) {
  const std::set<std::string> results{"Problem",    "Provider",       "Disposition", "Status",   "Bytes",
                                      "Flops",      "Flops/Byte",     "Runtime",     "GB/s",     "GFLOPs",
                                      "clock",      "blocks",         "registers",   "launches", "workspace_bytes",
                                      "iterations", "runtime_stddev", "reason",      "grouping"};
  std::string flags;
  for (const auto& [column, value] : row) {
    const std::string flag = column == "Operation" ? "kernels" : column == "OperationKind" ? "operation" : column;
    if (!value.empty() && !results.contains(column)) flags += fmt::format(" '--{}={}'", flag, value);
  }
  return flags;
}

TEST_F(ProfileProgram, AnEnumeratedRowRunsAgainWithoutAnArch) {
  const Row row = rows("--mode=enumerate --m=9 --n=9 --k=9").at(0);
  EXPECT_THAT(rows("--mode=enumerate" + flags_from(row)), ElementsAre(row));
}

TEST_F(ProfileProgram, AnyRowRunsAgainFromItsColumns) {
  const std::string plan = " --mode=enumerate --arch=sm_90";
  std::set<std::string> dispositions;
  for (const char* arguments :
       {"--m=0,200 --k=328 --A=tf32 --split_k_slices=2,64 --sm_limit=50 --dist=gaussian,mean:1 --seed=3",
        "--m=16,1300 --n=4096 --k=14336 --beta=-0.5 --C=f32:n --bias=f16:column --activation=gelu --batch_count=1,2",
        "--kernels=pingpong_128x128x64_1x1 --A=f16 --batch_invariant",
        "--A=e5m2:n --B=e4m3 --D=e4m3 --recipe=row,block --fast_accum --output_scale=0.3 --amax",
        "--operation=grouped_gemm --problem-sizes=[70x40x72][3x40x72]",
        "--operation=grouped_gemm --m=32 --num_groups=4 --swizzle_size=2"}) {
    for (Row row : rows(arguments + plan)) {
      const std::string flags = flags_from(row);
      scratch_.write(file_for(flags), "");  // a skipped row alone replaces no earlier results
      const int exit_code = scratch_.raddle(fmt::format("profile --output=data{}{}", plan, flags)).exit_code;
      EXPECT_EQ(exit_code, row.at("reason").empty() ? 0 : 2) << flags;
      dispositions.insert(row.at("Disposition"));
      row["Problem"] = "1";
      EXPECT_THAT(scratch_.table(file_for(flags)), ElementsAre(row)) << flags;
    }
  }
  EXPECT_THAT(dispositions, ElementsAre("not_run", "not_supported"));
}

TEST_F(ProfileProgram, TheDocsDefineEveryColumn) {
  const std::string docs = detail::read_small_file(RADDLE_SOURCE_DIR + std::string("/docs/profiler.md"));
  scratch_.succeed("profile --operation=quantize --device=cpu --m=8 --n=8 --output=data");
  for (const std::vector<Row>& table :
       {planned(""), planned("--operation=grouped_gemm"), scratch_.table("data.quantize.csv")}) {
    for (const auto& [column, value] : table.at(0)) {
      EXPECT_NE(docs.find("`" + column + "`"), std::string::npos) << column;
    }
  }
}

TEST_F(ProfileProgram, TagsComeFirstAndAppendKeepsWhatIsThere) {
  const std::string append = fmt::format("profile{} --output=data.csv --append=true --tags=", kTiny);
  scratch_.succeed(append + "build:=1+1,at:12:30");
  const std::string before = scratch_.read("data.gemm.csv");
  EXPECT_THAT(before, AllOf(StartsWith("build,at,Problem,"), HasSubstr("\n'=1+1,12:30,1,")));

  scratch_.write("data.gemm.csv", "\xef\xbb\xbf" + before.substr(0, before.size() - 1));
  EXPECT_THAT(scratch_.succeed(append + "build:b,at:c --verbose=false"), Not(HasSubstr("passed")));
  const std::string after = scratch_.read("data.gemm.csv");
  EXPECT_THAT(after, StartsWith("\xef\xbb\xbf" + before + "b,c,1,"));
  EXPECT_EQ(occurrences(after, "\n"), 3);

  EXPECT_THAT(scratch_.raddle(append + "other:1").err, HasSubstr("cannot append to data.gemm.csv"));
  EXPECT_EQ(scratch_.read("data.gemm.csv"), after);
}

TEST_F(ProfileProgram, JunitCountsEachOutcomeAndIsWholeAfterEveryRow) {
  scratch_.succeed(fmt::format("profile{} --A=f16 --B=f16,bf16 --junit-output=out.junit.xml", kTiny));
  EXPECT_THAT(scratch_.read("out.gemm.junit.xml"), HasSubstr(R"(tests="2" failures="0" errors="0" skipped="1")"));

  cli::ProfileFiles writer({{"--junit-output", scratch_.path("own.xml")}}, {});
  writer.write("<one>", {cli::Disposition::incorrect, "D is \"wrong\""}, {});
  EXPECT_THAT(scratch_.read("own.gemm.junit.xml"), testing::EndsWith("</testcase>\n</testsuite>\n"));
  writer.write("two", {cli::Disposition::failed, "hang"}, {});
  const std::string xml = scratch_.read("own.gemm.junit.xml");
  EXPECT_THAT(xml, AllOf(HasSubstr(R"(tests="2" failures="1" errors="1" skipped="0")"), HasSubstr("&lt;one&gt;"),
                         HasSubstr(R"(<failure message="D is &quot;wrong&quot;"/>)"), HasSubstr("<error message")));
  EXPECT_EQ(occurrences(xml, "</testsuite>"), 1);
}

TEST_F(ProfileProgram, DeviceInfoDescribesTheDeviceAndRunsNothing) {
  const std::string alone = scratch_.succeed("profile --device-info");
  EXPECT_THAT(alone, AllOf(HasSubstr(cuda_device_count() > 0 ? "cuda:0" : "no GPU"), Not(HasSubstr("Problem"))));
  EXPECT_EQ(occurrences(alone, "Device: "), std::max(cuda_device_count(), 1));
  EXPECT_THAT(scratch_.succeed("profile --device-info --device=cpu --output=data"), HasSubstr("It is no GPU"));
  EXPECT_THAT(scratch_.files(), testing::IsEmpty());

  const std::string info = "profile --device-info --device=sim";
  const detail::Gpu& gpu = *cli::Target::for_planning({{"--device", "sim"}, {"--arch", "sm_86"}}).gpu;
  EXPECT_THAT(scratch_.succeed(info + " --compute-capability=86"),
              AllOf(HasSubstr(gpu.name), HasSubstr("architecture   sm_86"), HasSubstr(fmt::format(" {}\n", gpu.sms)),
                    HasSubstr("101376 bytes a block, 102400 an SM"), HasSubstr(fmt::format(" {} bytes", gpu.l2_bytes)),
                    HasSubstr("clusters       none")));
  EXPECT_THAT(scratch_.succeed(info), HasSubstr(" of 2, "));
  scratch_.expect_refusal("profile --device-info --device=tpu", "--device is 'tpu'");
}

TEST_F(ProfileProgram, ATraceIsNeitherCheckedNorTimed) {
  const auto traced = IsSupersetOf(Row{{"Disposition", "not_verified"}, {"Runtime", ""}, {"iterations", ""}});
  EXPECT_THAT(rows("--mode=trace --m=8,9 --n=8 --k=8 --verification-enabled=true"), ElementsAre(traced, traced));
  EXPECT_THAT(rows("--mode=trace --operation=grouped_gemm --device=sim --m=8 --n=8 --k=8"), ElementsAre(traced));
  scratch_.succeed("profile --mode=trace --operation=transpose --m=8 --n=8 --output=data");
  EXPECT_THAT(scratch_.table("data.transpose.csv"),
              ElementsAre(IsSupersetOf(Row{{"Disposition", "not_verified"}, {"time_us", ""}, {"copy_us", ""}})));
}

TEST_F(ProfileProgram, PassesKernelsWhoseEpilogueOverflows) {
  for (const char* problem : {"--m=32 --n=32 --k=64 --A=e4m3 --recipe=row --amax",
                              "--operation=grouped_gemm --problem-sizes=[9x16x16][9x16x0][9x16x64]"}) {
    EXPECT_THAT(rows(fmt::format("--device=sim --alpha=1e38 --beta=3e38 --activation=silu {}", problem)),
                ElementsAre(IsSupersetOf(Row{{"Disposition", "passed"}})));
  }
}

TEST_F(ProfileProgram, ShowsProgressOnlyOnATerminal) {
  const std::string sweep = fmt::format("profile{} --batch_count=1:3", kTiny);
  EXPECT_EQ(scratch_.raddle(sweep).err, "");

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0) GTEST_SKIP() << "no pseudo-terminals";
  scratch_.succeed(fmt::format("{} >/dev/null 2>{} && true", sweep, ptsname(terminal)), "TERM=xterm");
  std::string shown;
  for (char letter = 0; read(terminal, &letter, 1) == 1;) shown += letter;
  close(terminal);
  EXPECT_THAT(shown, AllOf(HasSubstr("[2 of 3 problems"), testing::EndsWith("\r\x1b[K")));
}

TEST_F(ProfileProgram, BadUsageExitsWith2AndCostsNoFile) {
  const std::string name = cutlass("f16_f16_f32_void_f16_128x128x64_1x1x1_0_tnn");
  scratch_.write("data.gemm.csv", "old");
  scratch_.write("blank.txt", "\n \n");
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, const char*>>{
           {"--nonzero-floor=1", "--nonzero-floor is cutlass_profiler's"},
           {"--save-workspace=always", "--save-workspace is 'always', but here it must be never"},
           {"--mode=replay", "--mode is 'replay'"},
           {"--gemm_kind=sparse", "--gemm_kind is 'sparse'"},
           {"--cta_m=wide", "--cta_m is 'wide'"},
           {"--alpha=1,,2", "--alpha is '1,,2'"},
           {"--tags=build", "--tags has the item 'build'"},
           {"--tags=m:1", "already a column"},
           {"--junit-output=missing/out", "cannot write missing/out.gemm.junit.xml"},
           {"--kernels-file=blank.txt", "holds no pattern"},
           {"--kernels=cutlass_tensorop_*gemm", "only the whole name"},
           {"--kernels=" + cutlass("f16_f16_f16_void_f16_128x128x64_1x1x1_0_tnn"), "the accumulator's type must be"},
           {"--A=bf16 --kernels=" + name, "has the types and orders"},
           {"--beta=1 --kernels=" + name, "--beta is 1"},
           {"--operation=grouped_gemm --kernels=" + name, "not for grouped_gemm"},
       }) {
    scratch_.expect_refusal("profile --device=sim --output=data " + arguments, message);
  }
  for (const std::string choice : {"--kernels=pingpong", "--arch=sm_90"}) {
    scratch_.expect_refusal("profile --mode=enumerate --device=cpu --output=data " + choice, "has no kernels");
  }
  EXPECT_EQ(scratch_.read("data.gemm.csv"), "old");
}

}  // namespace
}  // namespace raddle::test
