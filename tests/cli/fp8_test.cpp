// fp8 in the program: the bound that its results are held to, and each command's flags.
#include <gmock/gmock.h>

#include "cli/input/problem.hpp"
#include "cli/measure/operands.hpp"
#include "cli/text/text.hpp"
#include "src/ops/gemm/lower.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail::cli {
namespace {

using test::has_hopper;
using test::passed;
using test::Row;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::Optional;

/// One small kernel for each mode keeps the simulator's compiler from taking long.
constexpr const char* kSmallKernel = "cooperative_64x64x128_1x1_s6_w4x1_ab_";

TEST(Fp8Formats, AgreeWithTheLibrarys) {
  for (const DType type : {DType::e4m3, DType::e5m2}) {
    for (u32 bits = 0; bits < 256; ++bits) {
      EXPECT_THAT(decode(type, bits), testing::NanSensitiveDoubleEq(fp8_to_float(type, static_cast<u8>(bits))));
    }
    for (u32 bits = 0; bits < 1U << 16; ++bits) {
      const float value = float_of(bits << 16);
      ASSERT_TRUE(std::isnan(value) || narrow_to_fp8(type, value) == float_to_fp8(type, value)) << value;
    }
  }
}

class Fp8Bound : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !has_hopper()) GTEST_SKIP() << "no sm_90 GPU";
    machine_ = GetParam() == "cuda" ? make_gpu_machine(0)
                                    : std::make_unique<Machine>(GetParam() == "sim" ? Device::sim() : Device::cpu());
  }

  /// Of the library's result, with the views as `spoil` leaves them. K is not split, which is the worst case.
  std::optional<std::string> verdict(
      const Workload& workload, const std::function<void(Views&)>& spoil = [](Views&) {}) {
    const Operands operands(*machine_, workload, 0);
    Views views = operands.views(0);
    spoil(views);
    Options options{.stream = machine_->stream, .fast_accum = workload.fp8.fast_accum};
    if (GetParam() != "cpu") {
      options.kernel = kSmallKernel;
      options.schedule.split = Split::none;
    }
    return operands.verify([&] { gemm(views.a, views.b, views.d, views.epilogue, options); }, {});
  }

  void set_to_zero(const void* data, i64 bytes) {
    const std::vector<char> zeros(static_cast<std::size_t>(bytes));
    machine_->copy(const_cast<void*>(data), zeros.data(), zeros.size());
  }

  std::unique_ptr<Machine> machine_;
};

Workload product(i64 k, Fp8Options fp8, const char* dist = "") {
  Workload workload = parse_types({{"--dtype", "e4m3"}});
  workload.m = workload.n = 48;
  workload.k = k;
  workload.data = parse_data({{"--dist", dist}});
  workload.fp8 = fp8;
  return workload;
}

constexpr Fp8Options kAccurate{.recipe = Recipe::block};
constexpr Fp8Options kFast{.recipe = Recipe::row, .fast_accum = true};

TEST_P(Fp8Bound, PassesRightAnswersAndCatchesAMissingBlock) {
  for (const Fp8Options& mode : {kAccurate, kFast}) {
    const Workload workload = product(16384, mode);
    EXPECT_EQ(verdict(workload), std::nullopt) << recipe_text(workload);
    const auto drop_block = [this](Views& views) {
      for (i64 row = 0; row < views.a.shape[0]; ++row) {
        set_to_zero(static_cast<u8*>(views.a.data) + row * views.a.strides[0] + kScaleBlock, kScaleBlock);
      }
    };
    EXPECT_NE(verdict(workload, drop_block), std::nullopt) << recipe_text(workload);
  }
}

TEST_P(Fp8Bound, CatchesAWrongScale) {
  const auto first_of_a_for_all_rows = [](Views& views) { views.epilogue.scales.value().a.strides[0] = 0; };
  const auto first_of_b_for_all_k = [](Views& views) { views.epilogue.scales.value().b.strides[0] = 0; };
  const auto one_zero = [this](Views& views) { set_to_zero(views.epilogue.scales.value().a.data, sizeof(float)); };
  EXPECT_NE(verdict(product(4096, kFast), first_of_a_for_all_rows), std::nullopt);
  EXPECT_NE(verdict(product(4096, kAccurate), first_of_a_for_all_rows), std::nullopt);
  EXPECT_NE(verdict(product(256, kAccurate), first_of_b_for_all_k), std::nullopt);
  EXPECT_THAT(verdict(product(4096, kAccurate), one_zero), Optional(HasSubstr("D[0,0,")));
}

TEST_P(Fp8Bound, AllowsForTermsOfOneSign) {
  for (const Fp8Options& mode : {kAccurate, kFast}) {
    for (const char* dist : {"uniform,min:0,max:1,scale:-1", "gaussian,mean:1,scale:-1", "sequential"}) {
      const Workload workload = product(2048, mode, dist);
      EXPECT_EQ(verdict(workload), std::nullopt) << dist;
      EXPECT_NE(verdict(workload, [](Views& views) { views.epilogue.alpha = 0.5; }), std::nullopt) << dist;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Fp8Bound, testing::Values("cpu", "sim", "cuda"),
                         [](const auto& instance) { return instance.param; });

TEST(Fp8Modes, AFastSumFailsTheAccurateBound) {
  const std::unique_ptr<Machine> machine = std::make_unique<Machine>(Device::sim());
  const Operands operands(*machine, product(65536, {.recipe = Recipe::row}), 0);
  const Options fast{.kernel = kSmallKernel, .schedule = {.split = Split::none}, .fast_accum = true};
  const Views views = operands.views(0);
  EXPECT_NE(operands.verify([&] { gemm(views.a, views.b, views.d, views.epilogue, fast); }, {}), std::nullopt);
}

TEST(Fp8Modes, AWrongAmaxOrOutputScaleIsCaught) {
  const std::unique_ptr<Machine> machine = std::make_unique<Machine>();
  Workload workload = product(256, {.recipe = Recipe::tensor, .output_scale = 64, .amax = true});
  workload.d.type = DType::e4m3;
  const Operands operands(*machine, workload, 0);
  const auto verdict = [&](double output_scale, float amax_factor) {
    Views views = operands.views(0);
    views.epilogue.output_scale = output_scale;
    const auto work = [&] {
      gemm(views.a, views.b, views.d, views.epilogue);
      *views.epilogue.amax *= amax_factor;
    };
    return operands.verify(work, {});
  };
  EXPECT_EQ(verdict(64, 1), std::nullopt);
  EXPECT_THAT(verdict(56, 1), Optional(HasSubstr("elements are wrong")));
  EXPECT_THAT(verdict(64, 1.02F), Optional(HasSubstr("the amax is")));
}

class Fp8Program : public testing::Test {
 protected:
  test::Scratch scratch_;
};

TEST_F(Fp8Program, VerifiesEveryRecipeInEveryForm) {
  const std::string flags =
      "--device=cpu --profiling-enabled=false --A=e4m3:t,fe5m2:n --B=e4m3:t,e5m2:n "
      "--recipe=none,tensor,row,block,block_1d --amax ";
  const std::vector<Row> dense = scratch_.profile(flags + "--m=9 --n=130 --k=0,130 --batch_count=1,2 --D=*,e5m2:n");
  EXPECT_THAT(dense, passed(160));
  EXPECT_THAT(dense.at(2),
              IsSupersetOf(Row{
                  {"A", "fe5m2:column"}, {"B", "fe4m3:row"}, {"D", "bf16:row"}, {"recipe", "none"}, {"amax", "true"}}));
  for (const char* sizes :
       {"[9x130x130][0x130x130][5x130x130]", "[9x130x129][9x130x0][9x130x5][9x130x200]", "[9x8x7]"}) {
    EXPECT_THAT(scratch_.profile(fmt::format("{} '--problem-sizes={}' --bias=f32", flags, sizes), "grouped_gemm"),
                passed(20));
  }
}

TEST_F(Fp8Program, VerifiesAWeightGradientOfRealKernels) {
  const std::string device = has_hopper() ? "--device=cuda" : "--device=sim";
  EXPECT_THAT(scratch_.profile(device + " --A=e4m3:n --B=e4m3:t --recipe=block_1d --kernels=64x64x128_1x1_s12*_ab_ "
                                        "'--problem-sizes=[48x48x129][48x48x0][48x48x5]'",
                               "grouped_gemm"),
              passed(1));
}

TEST_F(Fp8Program, CutlassNamesSayHowToAccumulate) {
  const std::string name =
      "--mode=enumerate --arch=sm_90 --kernels=cutlass3x_sm90_tensorop_gemm_e4m3_e5m2_f32_bf16_e4m3_"
      "128x128x128_2x1x1_0_tnn_align16_warpspecialized_";
  const Row fast = scratch_.profile(name + "pingpong_fp8_fastaccum_epi_tma --A=fe4m3").at(0);
  EXPECT_THAT(
      fast,
      IsSupersetOf(Row{
          {"fast_accum", "true"}, {"recipe", "none"}, {"B", "fe5m2:column"}, {"D", "fe4m3:column"}, {"inst_k", "32"}}));
  EXPECT_THAT(fast.at("Operation"), AllOf(HasSubstr("pingpong_128x128x128_2x1_"), HasSubstr("e4m3e5m2fast")));
  const Row accurate = scratch_.profile(name + "cooperative_epi_tma --recipe=row").at(0);
  EXPECT_THAT(accurate.at("Operation"),
              AllOf(HasSubstr("cooperative_128x128x128_2x1_"), HasSubstr("rowscales"), Not(HasSubstr("fast"))));
  scratch_.expect_refusal("profile --fast_accum " + name + "cooperative", "agrees with --fast_accum");
}

TEST_F(Fp8Program, ExplainShowsATransposeForEachOperandThatMustMove) {
  for (const auto& [orders, transposes] : std::vector<std::pair<std::string, int>>{{"--A=e4m3:t --B=*:n", 0},
                                                                                   {"--A=e4m3:n --B=*:n", 1},
                                                                                   {"--A=e4m3:t --B=*:t", 1},
                                                                                   {"--A=e4m3:n --B=*:t", 2}}) {
    const std::string text = scratch_.succeed("explain --arch=sm_90 " + orders);
    EXPECT_THAT(text, HasSubstr("with tensor scales"));
    EXPECT_EQ(test::occurrences(text, "8bit_transposing"), transposes) << text;
  }
  EXPECT_THAT(scratch_.succeed("kernels --arch=sm_90 --all --recipe=block --kernels=e5m2"), HasSubstr("e5m2by1x128"));
}

TEST_F(Fp8Program, SuitesTakeARecipe) {
  scratch_.write("dense.csv", "m,n,k\n48,48,256\n");
  const std::string suite = fmt::format(" dense.csv --dtype=e4m3 --recipe=block '--kernels={}'", kSmallKernel);
  scratch_.succeed("tune --device=sim --split_k_mode=none --candidates=1 --log=log.csv" + suite);
  const Row logged = scratch_.table("log.csv").at(0);
  EXPECT_THAT(logged, IsSupersetOf(Row{
                          {"disposition", "passed"}, {"dtype", "e4m3"}, {"recipe", "block"}, {"fast_accum", "false"}}));
  EXPECT_THAT(scratch_.succeed("warm --arch=sm_90 --split_k_mode=none" + suite), HasSubstr(logged.at("kernel")));
  const auto follows_the_file = [this](const std::string& recipe) {
    return test::occurrences(scratch_.succeed("explain --device=sim --m=48 --n=48 --k=256 --A=e4m3 --recipe=" + recipe,
                                              "RADDLE_TUNING_FILE=raddle-tuning.json"),
                             "come from the file");
  };
  EXPECT_EQ(follows_the_file("block"), 1);
  EXPECT_EQ(follows_the_file("row"), 0);
  EXPECT_THAT(scratch_.succeed("bench dense.csv --device=cpu --dtype=e4m3 --recipe=row"),
              HasSubstr("Baseline: none for --recipe=row"));

  scratch_.write("grouped.csv", "class,n,k,group_sizes\ntrain,130,136,129 0 3\n");
  scratch_.succeed("bench grouped.csv --device=cpu --dtype=e4m3 --recipe=block --output=out.csv");
  const auto under = [](const char* recipe) {
    return IsSupersetOf(Row{{"disposition", "passed"}, {"recipe", recipe}});
  };
  EXPECT_THAT(scratch_.table("out.csv"), ElementsAre(under("block"), under("block"), under("block_1d")));
}

TEST_F(Fp8Program, BenchHasABaselineWhereCublasLtTakesTheLayout) {
  if (!has_hopper()) GTEST_SKIP() << "no sm_90 GPU";
  scratch_.write("dense.csv", "m,n,k,a\n256,256,512,row\n256,256,512,column\n");
  for (const char* mode : {"", "--fast_accum"}) {
    const std::string text = scratch_.succeed(fmt::format("bench dense.csv --dtype=e4m3 --output=out.csv {}", mode));
    if (text.find("Baseline: none, because") != std::string::npos) GTEST_SKIP() << "no cuBLASLt";
    const std::vector<Row> table = scratch_.table("out.csv");
    EXPECT_NE(table.at(0).at("ratio"), "");
    EXPECT_EQ(table.at(1).at("ratio"), "");
  }
}

TEST_F(Fp8Program, RefusesWhatOnlyFp8Takes) {
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, const char*>>{
           {"--recipe=row", "--recipe is 'row', but the inputs are bf16, and only e4m3 and e5m2 take it"},
           {"--A=s8 --fast_accum", "--fast_accum is 'true', but the inputs are s8"},
           {"--amax", "--amax is 'true'"},
           {"--A=e4m3 --recipe=tile", "--recipe is 'tile', but must be one of none, tensor, row, block, block_1d"},
           {"--A=e4m3 --output_scale=2", "output_scale is set and D is bf16"},
           {"--A=e4m3 --B=bf16", "or both be fp8"},
           {"--A=e4m3 --block=1x128", "takes no such flag; it is for quantize"},
           {"--A=e4m3 --operation=grouped_gemm '--problem-sizes=[1x2x3][4x5x6]'", "A is e4m3"},
       }) {
    scratch_.expect_refusal("profile --device=cpu " + arguments, message);
  }
}

}  // namespace
}  // namespace raddle::detail::cli
