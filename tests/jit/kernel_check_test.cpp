// The compile check of `raddle kernels --check`, on a set small enough for CI that still has every feature.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "kernels/clear/host.hpp"
#include "kernels/gemm/names.hpp"
#include "kernels/loss_reference/host.hpp"
#include "kernels/loss_scale/host.hpp"
#include "kernels/loss_scatter/host.hpp"
#include "kernels/loss_softmax/host.hpp"
#include "kernels/loss_sums/host.hpp"
#include "kernels/moe_derivative/host.hpp"
#include "kernels/moe_few_tokens/host.hpp"
#include "kernels/moe_gate/host.hpp"
#include "kernels/moe_routing/host.hpp"
#include "kernels/moe_rows/host.hpp"
#include "kernels/moe_sort/host.hpp"
#include "kernels/packed_convert/host.hpp"
#include "kernels/packed_expand/host.hpp"
#include "kernels/packed_order/host.hpp"
#include "kernels/quantize/host.hpp"
#include "raddle/error.hpp"
#include "src/backend/cuda/compiler.hpp"
#include "src/backend/cuda/nvrtc.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {
namespace {

struct Sample {
  const char* kernel = "";
  DType input = DType::bf16;
  DType output = DType::bf16;
  std::string_view orders = "rcr";  // of A, B and D
  int arch = 90;
  bool tf32 = false;
  std::int64_t m = 4096;
  std::int64_t nk = 4096;
  bool c = false;
  Bias bias = Bias::none;
  Activation activation = Activation::none;
  Schedule schedule{};
  Grouped grouped = Grouped::none;
  Fp8Problem fp8{};
  GateConfig gate{};
  bool gathers = false;
  Exponentials exponentials = Exponentials::none;
  std::optional<PackedLayout> packed{};
};

Matrix matrix(DType type, std::int64_t rows, std::int64_t columns, char order) {
  Matrix result{.dtype = type, .rows = rows, .columns = columns};
  if (rows > 1) result.row_stride = order == 'r' ? columns : 1;
  if (columns > 1) result.column_stride = order == 'r' ? 1 : rows;
  return result;
}

Problem problem_of(const Sample& sample) {
  Problem problem{.a = matrix(sample.input, sample.m, sample.nk, sample.orders[0]),
                  .b = matrix(sample.input, sample.nk, sample.nk, sample.orders[1]),
                  .d = matrix(sample.output, sample.m, sample.nk, sample.orders[2]),
                  .activation = sample.activation,
                  .tf32 = sample.tf32};
  if (sample.c) problem.c = problem.d;
  if (sample.bias == Bias::per_column) problem.bias = matrix(sample.output, 1, sample.nk, 'r');
  if (sample.bias == Bias::per_row) problem.bias = matrix(sample.output, sample.m, 1, 'r');
  if (sample.grouped != Grouped::none) problem.groups = Grouping{.form = sample.grouped, .count = 1};
  problem.fp8 = sample.fp8;
  problem.gate = sample.gate;
  problem.gathers = sample.gathers;
  problem.exponentials = sample.exponentials;
  problem.packed = sample.packed;
  return problem;
}

std::vector<Assembly> sample_gemms() {
  const std::vector<Sample> samples{
      {.kernel = "cooperative"},
      {.kernel = "cooperative", .input = DType::f16, .output = DType::f16, .orders = "crr", .c = true},
      {.kernel = "cooperative",
       .output = DType::f32,
       .orders = "rrc",
       .bias = Bias::per_row,
       .activation = Activation::silu},
      {.kernel = "cooperative", .input = DType::f32, .output = DType::f32, .orders = "rrr", .tf32 = true},
      {.kernel = "cooperative", .input = DType::i8, .output = DType::i32, .orders = "ccr", .c = true},
      {.kernel = "cooperative", .nk = 4099, .c = true, .bias = Bias::per_column, .activation = Activation::gelu},
      {.kernel = "pingpong", .c = true, .bias = Bias::per_column, .activation = Activation::gelu},
      {.kernel = "pingpong",
       .input = DType::f16,
       .output = DType::f32,
       .orders = "crc",
       .activation = Activation::relu},
      {.kernel = "pingpong", .input = DType::f32, .output = DType::f32, .tf32 = true, .bias = Bias::per_row},
      {.kernel = "pingpong", .input = DType::i8, .output = DType::i32},
      {.m = 8, .bias = Bias::per_column, .schedule = {.split = Split::cluster, .slices = 2}},
      {.m = 128, .activation = Activation::relu, .schedule = {.split = Split::parallel, .slices = 4}},
      {.kernel = "cooperative_128x200to256x", .bias = Bias::per_column},
      {.kernel = "cooperative_128x16to256x", .bias = Bias::per_column, .grouped = Grouped::m_grouped},
      {.kernel = "pingpong", .output = DType::f32, .orders = "crr", .c = true, .grouped = Grouped::k_grouped},
      {.kernel = "cooperative", .grouped = Grouped::pointer_array},
      {.kernel = "cooperative_128x256x", .input = DType::e4m3, .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true}},
      {.kernel = "cooperative_128x16to192x",
       .input = DType::e4m3,
       .grouped = Grouped::m_grouped,
       .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true}},
      {.kernel = "cooperative_128x256x128_1x2",
       .input = DType::e4m3,
       .bias = Bias::per_column,
       .grouped = Grouped::m_grouped,
       .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true},
       .gate = {GateConfig::Role::forward}},
      {.kernel = "pingpong_128x128x",
       .input = DType::e5m2,
       .output = DType::e4m3,
       .fp8 = {.scaling = Scaling::row, .amax = true}},
      {.kernel = "cooperative_256x16to128x",
       .bias = Bias::per_column,
       .grouped = Grouped::m_grouped,
       .gate = {GateConfig::Role::forward},
       .gathers = true},
      {.kernel = "cooperative_256x16to128x",
       .grouped = Grouped::m_grouped,
       .gate = {GateConfig::Role::gradient, Gate::geglu, true},
       .gathers = true},
      {.kernel = "cooperative_128x256x", .orders = "crc", .grouped = Grouped::k_grouped, .gathers = true},
      {.kernel = "pingpong_128x192x64_2x1", .orders = "rrr", .gate = {GateConfig::Role::gradient}},
      {.kernel = "cooperative_64x64x256_1x1*_ab_",
       .input = DType::e4m3,
       .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true}},
      {.kernel = "_128x16x",
       .bias = Bias::per_column,
       .packed = {{WeightFormat::nf4, 1, 4096, 4096, 64, 1, ScaleType::f32}}},
      {.kernel = "_128x200to256x", .packed = {{WeightFormat::int4, 1, 4096, 4096, 128, 1, ScaleType::f16, true}}},
      {.kernel = "_256x16to128x",
       .bias = Bias::per_column,
       .grouped = Grouped::m_grouped,
       .gate = {GateConfig::Role::forward, Gate::clamped_swiglu, true},
       .gathers = true,
       .packed = {{WeightFormat::mxfp4, 1, 4096, 4096, 32, 1, ScaleType::e8m0}}},
      // These have the fewest registers to spare.
      {.kernel = "pingpong_128x136to192x", .c = true, .bias = Bias::per_column, .activation = Activation::gelu},
      {.kernel = "pingpong_128x192x64_2x1", .bias = Bias::per_column, .exponentials = Exponentials::capped},
      {.kernel = "cooperative_128x256x128_2x1",
       .input = DType::e4m3,
       .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true},
       .gate = {GateConfig::Role::forward}},
      {.kernel = "cooperative_192x128x", .input = DType::e4m3, .fp8 = {Scaling::block, {{}, 1}, {{}, 128}, true}},
      {.kernel = "pingpong_128x192x64_2x1_s4", .c = true, .bias = Bias::per_column},
      {.kernel = "cooperative_192x96x128_1x2",
       .input = DType::e4m3,
       .fp8 = {.scaling = Scaling::tensor, .promotes = true}},
      {.kernel = "cooperative_128x208to256x", .input = DType::i8, .output = DType::i32},
      {.kernel = "pingpong_128x16to192x", .bias = Bias::per_column, .grouped = Grouped::m_grouped},
      {.kernel = "pingpong_128x128x", .orders = "crr", .c = true, .grouped = Grouped::k_grouped},
      {.kernel = "cooperative_128x256x", .input = DType::e4m3, .fp8 = {Scaling::block, {{}, 1}, {{}, 1}, true}},
      {.kernel = "multistage", .input = DType::f16, .output = DType::f16, .orders = "crr"},
      {.kernel = "multistage", .input = DType::f32, .output = DType::f32, .orders = "rrr", .c = true},
      {.kernel = "multistage_128x128x",
       .input = DType::i8,
       .output = DType::i32,
       .m = 128,
       .schedule = {Split::parallel, 2},
       .fp8 = {.promotes = true}},
      {.kernel = "128x128x*_f32split", .input = DType::f32, .output = DType::f32, .c = true, .bias = Bias::per_column},
      {.kernel = "vector", .input = DType::f32, .output = DType::f32, .m = 1},
      {.kernel = "direct_32x32x*w1x1", .input = DType::f64, .output = DType::f64, .orders = "rrr", .c = true},
      {.kernel = "cooperative_256x64x", .input = DType::f64, .output = DType::f64, .orders = "crr", .c = true},
      {.kernel = "multistage_64x64x*by_elements", .input = DType::f64, .output = DType::f64, .arch = 80, .nk = 4099},
      {.kernel = "multistage_128x64x", .input = DType::f32, .output = DType::f32, .arch = 86},
      {.arch = 80, .c = true, .bias = Bias::per_column, .activation = Activation::gelu},
      {.input = DType::f32, .output = DType::f32, .arch = 80, .tf32 = true},
      {.input = DType::i8, .output = DType::i32, .arch = 86},
      {.input = DType::f16, .output = DType::f32, .orders = "rrc", .arch = 89, .nk = 4099, .bias = Bias::per_row},
  };
  std::vector<Assembly> gemms;
  gemms.reserve(samples.size());
  for (const Sample& sample : samples) {
    gemms.push_back(assemble(problem_of(sample), reference_gpu(sample.arch),
                             {.kernel = sample.kernel, .schedule = sample.schedule}));
  }
  return gemms;
}

/// Those of the sample GEMMs, and of the other operations.
std::set<const Kernel*> sample_kernels() {
  const Gpu& gpu = reference_gpu(90);
  const QuantizedConfig by_rows{DType::e4m3, Span::one, Span::all};
  const QuantizedConfig by_columns{DType::e4m3, Span::block, Span::one, true};
  std::set<const Kernel*> kernels{
      &clear_kernel(gpu),
      &targets_kernel(gpu),
      &total_kernel(gpu),
      &reference_kernel(gpu),
      &logits_softmax_kernel(DType::bf16, gpu),
      &exponentials_softmax_kernel(gpu),
      &scale_rows_kernel(DType::f32, DType::bf16, DType::bf16, gpu),
      &deferred_entries_kernel(DType::f32, DType::f32, gpu),
      &convert_kernel(true, gpu),
      &expand_kernel(DType::bf16, {.has_zeros = true}, gpu),
      &expand_kernel(DType::f32, {WeightFormat::nf4, ScaleType::f32}, gpu),
      &order_kernel(gpu),
      &sort_kernel(gpu),
      &scatter_kernel(DType::bf16, false, gpu),
      &scatter_kernel(DType::bf16, true, gpu),
      &combine_kernel(DType::bf16, gpu),
      &routing_kernel(DType::bf16, gpu),
      &gate_kernel({GateConfig::Role::gradient}, DType::bf16, false, gpu),
      &gate_kernel({GateConfig::Role::forward}, DType::bf16, true, gpu),
      &few_tokens_kernel({DType::bf16, DType::bf16, {GateConfig::Role::forward}}, gpu),
      &few_tokens_kernel({DType::f16, DType::e4m3, {GateConfig::Role::forward, Gate::geglu, true}}, gpu),
      &few_tokens_kernel({DType::bf16, DType::e5m2}, gpu),
      &derivative_kernel({{GateConfig::Role::gradient},
                          {.grouped = true, .first = {DType::e4m3, Span::one, Span::block}, .second = by_columns},
                          {.grouped = true, .first = by_columns}},
                         gpu),
      &quantize_kernel(
          {.grouped = true, .first = {DType::e4m3, Span::one, Span::block}, .second = by_columns, .gathers = true},
          gpu),
      &quantize_kernel({.pass = QuantizeConfig::Pass::rows, .first = by_rows}, gpu),
      &quantize_kernel({.grouped = true, .first = by_rows, .second = {DType::e5m2, Span::block, Span::one, true}},
                       gpu)};
  for (const Assembly& gemm : sample_gemms()) {
    for (const Launch& launch : plan_of(gemm).launches) kernels.insert(launch.kernel);
  }
  return kernels;
}

TEST(KernelCheck, TheSetHasAKernelFromEveryFolder) {
  const std::set<const Kernel*> kernels = sample_kernels();
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(RADDLE_SOURCE_DIR) / "kernels")) {
    if (!std::filesystem::exists(entry.path() / "host.cpp")) continue;
    const std::string folder = "kernels/" + entry.path().filename().string() + "/";
    EXPECT_TRUE(std::ranges::any_of(kernels, [&](const Kernel* kernel) {
      return kernel->source.text.find(folder) != std::string::npos;
    })) << folder;
  }
}

TEST(KernelCheck, TheSetCoversEveryFeature) {
  const std::vector<Assembly> gemms = sample_gemms();
  const auto variety = [&](int (*feature)(const KernelConfig&)) {
    std::set<int> values;
    for (const Assembly& gemm : gemms) values.insert(feature(gemm.gemm.value().kernel));
    return values.size();
  };
#define VARIETY(field) variety([](const KernelConfig& kernel) { return static_cast<int>(kernel.field); })
  EXPECT_EQ(VARIETY(family), names<Family>().size());
  EXPECT_EQ(VARIETY(arch), 4);
  EXPECT_EQ(VARIETY(grouped), names<Grouped>().size());
  EXPECT_EQ(VARIETY(dynamic_n()), 2);
  EXPECT_GE(VARIETY(input), 4);
  EXPECT_EQ(VARIETY(tf32), 2);
  EXPECT_EQ(VARIETY(splits_f32()), 2);
  EXPECT_EQ(VARIETY(unaligned), 2);
  EXPECT_EQ(VARIETY(swap_ab), 2);
  EXPECT_EQ(VARIETY(a_major), 2);
  EXPECT_EQ(VARIETY(b_major), 2);
  EXPECT_GE(VARIETY(epilogue.d_type), 4);
  EXPECT_EQ(VARIETY(epilogue.d_column_major), 2);
  EXPECT_EQ(VARIETY(epilogue.d_aligned), 2);
  EXPECT_EQ(VARIETY(epilogue.has_c), 2);
  EXPECT_EQ(VARIETY(epilogue.c_aligned), 2);
  EXPECT_EQ(VARIETY(epilogue.bias), 3);
  EXPECT_EQ(VARIETY(epilogue.activation), names<Activation>().size());
#undef VARIETY
}

TEST(KernelCheck, NoKernelSpillsOrSerialises) {
  std::vector<KernelSource> sources;
  for (const Kernel* kernel : sample_kernels()) sources.push_back(kernel->source);
  const std::vector<cuda::Diagnosis> diagnoses = cuda::check_sources(sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    EXPECT_THAT(diagnoses[i].faults, testing::IsEmpty()) << sources[i].name;
    EXPECT_GT(diagnoses[i].registers, 0) << sources[i].name;
  }
}

TEST(KernelCheck, ALaterArchitectureGetsTheMultistageKernel) {
  Gpu gpu = reference_gpu(89);  // whose shared memory sm_120 has too
  gpu.arch = 120;
  try {
    cuda::nvrtc(gpu.arch);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const KernelConfig kernel = assemble(problem_of({.m = 16}), gpu, {}).choice.value().kernel;
  EXPECT_EQ(kernel.family, Family::multistage);
  EXPECT_THAT(cuda::check_sources({&kernel_of(kernel).source, 1}).at(0).faults, testing::IsEmpty());
}

TEST(KernelCheck, AKernelThatWouldSpillIsNotOffered) {
  const auto plan = [](Bias bias) {
    const Problem problem = problem_of({.orders = "rcc", .c = true, .bias = bias});
    return assemble(problem, reference_gpu(90), {.kernel = "pingpong_128x192x64_2x1_s5*_ba_"});
  };
  EXPECT_NO_THROW(plan(Bias::none));
  EXPECT_THROW(plan(Bias::per_row), Error);
}

}  // namespace
}  // namespace raddle::detail
