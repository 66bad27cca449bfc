// `profile` for transposes and quantisers.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "cli/measure/operands.hpp"
#include "src/ops/gemm/lower.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail::cli {
namespace {

using test::Row;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Optional;

/// Expects that all pass.
std::vector<Row> rows(const std::string& operation, const std::string& arguments) {
  std::vector<Row> table = test::Scratch().profile(arguments, operation);
  for (const Row& row : table) EXPECT_EQ(row.at("Disposition"), "passed") << arguments;
  return table;
}

TEST(Moves, PassForEveryTypeOrderAndBlock) {
  const std::string sizes = "--device=cpu --profiling-enabled=false --m=0,129 --n=1,131 ";
  EXPECT_EQ(rows("transpose", sizes + "--A=e4m3,s8:n,f16,f32:n").size(), 16);
  EXPECT_EQ(rows("quantize", sizes + "--A=bf16,f32:n --D=e4m3:t,e5m2:n --block=1x128,128x1,128x128,1xall,allx1,allxall")
                .size(),
            96);
}

TEST(Moves, AreTimedBesideAPlainCopy) {
  const bool gpu = cuda_device_count() > 0 && gpu_for(Device::cuda(), 0, Purpose::run)->arch >= 89;
  const std::string flags = fmt::format("--device={} --m=144 --n=160", gpu ? "cuda" : "sim");
  EXPECT_EQ(rows("transpose", flags).at(0).at("Bytes"), std::to_string(144 * 160 * 4));
  const Row row = rows("quantize", flags + " --D=e4m3:column").at(0);
  constexpr int kBytes = 144 * 160 * 3 + 144 * 2 * 4;
  EXPECT_THAT(
      row, IsSupersetOf(
               Row{{"A", "bf16:row"}, {"D", "fe4m3:column"}, {"block", "1x128"}, {"Bytes", std::to_string(kBytes)}}));
  const auto product = [&row](const char* time, const char* rate) {
    return 1e3 * std::stod(row.at(time)) * std::stod(row.at(rate));
  };
  EXPECT_NEAR(product("time_us", "gbps"), kBytes, 2);
  EXPECT_NEAR(product("copy_us", "copy_gbps"), 144 * 160 * 4, 2);
}

TEST(Moves, OneWrongBitFails) {
  const std::unique_ptr<Machine> machine = std::make_unique<Machine>();
  const auto verdict = [&](const Workload& move, std::size_t output) {
    EXPECT_THAT(Operands(*machine, plain_copy(move), 0).verify([] {}, {}),
                Optional(HasSubstr("element 0 of the target")));
    const Operands operands(*machine, move, 1 << 16);
    const auto work = [&] {
      operands.launch({})(0);
      static_cast<u8*>(operands.view(operands.arrays.at(output), 0).data)[8] ^= 1;
    };
    return operands.verify(work, {});
  };
  const Workload quantisation{.m = 5, .n = 130, .d = {DType::e4m3}, .operation = &kQuantize};
  EXPECT_THAT(verdict({.m = 5, .n = 7, .operation = &kTranspose}, 1), Optional(HasSubstr("element 4 of the target")));
  EXPECT_THAT(verdict(quantisation, 1), Optional(HasSubstr("element 8 of the target")));
  EXPECT_THAT(verdict(quantisation, 2), Optional(HasSubstr("element 2 of the scales")));
}

TEST(Moves, ArePlannedLikeAnyOperation) {
  EXPECT_THAT(test::Scratch().profile("--mode=enumerate --arch=sm_90", "transpose"),
              testing::ElementsAre(IsSupersetOf(Row{{"Disposition", "not_run"}, {"time_us", ""}})));
}

TEST(Moves, BenchTimesASuiteOfThemBesideAPlainCopy) {
  const test::Scratch scratch;
  scratch.write("suite.csv", "m,n,a\n130,40,column\n");
  const std::string bench = "bench suite.csv --device=cpu --output=out.csv --operation=";
  EXPECT_THAT(scratch.succeed(bench + "quantize --block=128x1"), HasSubstr("Baseline: a plain copy"));
  const Row row = scratch.table("out.csv").at(0);
  EXPECT_THAT(row, IsSupersetOf(Row{
                       {"disposition", "passed"}, {"OperationKind", "quantize"}, {"block", "128x1"}, {"a", "column"}}));
  EXPECT_NEAR(std::stod(row.at("ratio")) * std::stod(row.at("time_us")) / std::stod(row.at("baseline_us")), 1, 1e-4);
  EXPECT_NEAR(std::stod(row.at("gbps")) * std::stod(row.at("time_us")) * 1e3, 130 * 40 * 3 + 2 * 40 * 4, 1);
}

TEST(Moves, BadUsageExitsWith2AndCostsNoFile) {
  const test::Scratch scratch;
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, const char*>>{
           {"transpose --k=8", "--k is '8', but --operation=transpose takes no such flag"},
           {"transpose --D=f16", "--D is 'f16', but --operation=transpose"},
           {"transpose --cta_m=64", "--cta_m is '64'"},
           {"transpose --m=2000000000 --n=2000000000", "too large"},
           {"quantize --block=1x64", "--block is '1x64', but must be one of 1x128, 128x1"},
           {"quantize --A=bf16,s8", "--A is 's8', but quantize reads"},
           {"quantize --D=f16", "--D is 'f16', but quantize writes"},
           {"quantize --device=sim --arch=sm_80", "needs sm_89"},
       }) {
    scratch.expect_refusal("profile --output=data --operation=" + arguments, message);
  }
  EXPECT_THAT(scratch.files(), testing::IsEmpty());
}

}  // namespace
}  // namespace raddle::detail::cli
