// The kernels are compiled at run time, where no linter sees them. This instantiates every part for the host, so that
// compiler warnings and clang-tidy cover them too. It is compiled and never linked.
#include "kernels/clear/kernel.cuh"
#include "kernels/copy/kernel.cuh"
#include "kernels/gemm_direct/kernel.cuh"
#include "kernels/gemm_reduce/kernel.cuh"
#include "kernels/gemm_sm80/kernel.cuh"
#include "kernels/gemm_sm90/kernel.cuh"
#include "kernels/gemm_vector/kernel.cuh"
#include "kernels/group_table/kernel.cuh"
#include "kernels/loss_reference/kernel.cuh"
#include "kernels/loss_scale/kernel.cuh"
#include "kernels/loss_scatter/kernel.cuh"
#include "kernels/loss_softmax/exponentials.cuh"
#include "kernels/loss_softmax/logits.cuh"
#include "kernels/loss_sums/kernel.cuh"
#include "kernels/moe_derivative/kernel.cuh"
#include "kernels/moe_few_tokens/kernel.cuh"
#include "kernels/moe_gate/kernel.cuh"
#include "kernels/moe_routing/kernel.cuh"
#include "kernels/moe_rows/combine.cuh"
#include "kernels/moe_rows/scatter.cuh"
#include "kernels/moe_sort/kernel.cuh"
#include "kernels/packed_convert/kernel.cuh"
#include "kernels/packed_expand/kernel.cuh"
#include "kernels/packed_order/kernel.cuh"
#include "kernels/quantize/kernel.cuh"
#include "kernels/quantize/rows_kernel.cuh"

namespace raddle::detail {
namespace {

constexpr EpilogueConfig kFused{DType::bf16, false,           true, true, DType::bf16, true, Bias::per_column,
                                DType::f32,  Activation::gelu};
constexpr EpilogueConfig kStrided{DType::i32,    true,       false,           true, DType::i32, false,
                                  Bias::per_row, DType::i32, Activation::relu};

constexpr EpilogueConfig kTransposed{.d_type = DType::bf16, .d_column_major = true, .d_aligned = true};
constexpr GateConfig kGradient{GateConfig::Role::gradient, Gate::clamped_swiglu, true};

constexpr KernelConfig kCooperative{
    {{Family::cooperative, 90, false, Grouped::none, 128, 256, 64, 2, 1, 8, 1}, {.b_major = Major::mn, .stages = 4}},
    kFused};
constexpr KernelConfig kPingPong{
    {{Family::pingpong, 90, true, Grouped::none, 64, 64, 128, 1, 1, 4, 1}, {.input = DType::i8, .stages = 4}},
    kStrided};
constexpr KernelConfig kTf32{{{Family::multistage, 80, false, Grouped::none, 64, 64, 32, 1, 1, 2, 2},
                              {.input = DType::f32, .tf32 = true, .stages = 3}},
                             kFused};
constexpr KernelConfig kExact{{{Family::multistage, 86, false, Grouped::none, 64, 64, 16, 1, 1, 2, 2},
                               {.input = DType::f32, .a_major = Major::mn, .stages = 3}}};
constexpr KernelConfig kF64{{{Family::multistage, 90, false, Grouped::none, 32, 32, 16, 1, 1, 2, 2},
                             {.input = DType::f64, .stages = 3, .unaligned = true}},
                            {.d_type = DType::f64, .bias = Bias::per_column, .bias_type = DType::f64}};
constexpr KernelConfig kSplit{{{Family::cooperative, 90, false, Grouped::none, 128, 32, 32, 1, 1, 8, 1},
                               {.input = DType::f32, .b_input = DType::bf16, .stages = 6, .promotes = true}}};
constexpr KernelConfig kHopperF64{
    {{Family::cooperative, 90, false, Grouped::none, 64, 16, 16, 1, 1, 4, 1}, {.input = DType::f64, .stages = 4}},
    {.d_type = DType::f64, .d_aligned = true}};
constexpr KernelConfig kVector{
    {{Family::vector, 90, false, Grouped::none, 16, 8, 16, 1, 1, 8, 1, 0, true}, {.input = DType::f32, .stages = 4}}};
constexpr KernelConfig kDirect{
    {{Family::direct, 90, false, Grouped::none, 16, 16, 64, 1, 1, 4, 1, 0, true}, {.input = DType::f32, .stages = 2}}};
constexpr KernelConfig kRows{{{Family::cooperative, 90, true, Grouped::m_grouped, 128, 32, 64, 2, 1, 8, 1, 16},
                              {.a_major = Major::mn, .stages = 4}},
                             kTransposed};
constexpr KernelConfig kDepth{
    {{Family::pingpong, 90, false, Grouped::k_grouped, 64, 64, 64, 1, 1, 4, 1},
     {.input = DType::f16, .a_major = Major::mn, .b_major = Major::mn, .stages = 4, .gathers = true}}};
constexpr KernelConfig kList{{{Family::cooperative, 90, false, Grouped::pointer_array, 128, 64, 64, 1, 1, 8, 1},
                              {.input = DType::f16, .b_major = Major::mn, .stages = 4}}};
constexpr KernelConfig kBlockScaled{
    {{Family::cooperative, 90, true, Grouped::none, 128, 32, 128, 1, 1, 8, 1},
     {.input = DType::e4m3, .b_input = DType::e5m2, .stages = 4, .promotes = true, .a_block = 128, .b_block = 1}},
    {.d_type = DType::e5m2, .scaling = Scaling::block, .amax = true}};
constexpr GateConfig kSwiglu{GateConfig::Role::forward};
constexpr KernelConfig kTokensAlongM{
    {{Family::cooperative, 90, false, Grouped::m_grouped, 128, 256, 128, 1, 2, 8, 1},
     {.input = DType::e4m3, .stages = 4, .promotes = true, .a_block = 1, .b_block = 128}},
    {.d_type = DType::bf16, .d_aligned = true, .scaling = Scaling::block, .gate = kSwiglu}};
constexpr DerivativeConfig kDerivative{
    kGradient, {.grouped = true, .first = {DType::e4m3, Span::one, Span::block}}, {.grouped = true}};
constexpr FewTokensConfig kFewGated{DType::bf16, DType::e4m3, kSwiglu};
constexpr FewTokensConfig kFewDown{DType::f16, DType::f16};
constexpr KernelConfig gated_kernel(GateConfig gate, bool gathers) {
  KernelConfig config{{{Family::pingpong, 90, true, Grouped::m_grouped, 128, 32, 64, 1, 1, 4, 1, 16},
                       {.stages = 4, .gathers = gathers}},
                      kTransposed};
  config.epilogue.gate = gate;
  return config;
}
constexpr KernelConfig kGated = gated_kernel({GateConfig::Role::forward, Gate::geglu}, true);
constexpr KernelConfig kGateGradient = gated_kernel(kGradient, false);
constexpr KernelConfig kDecoding{{{Family::cooperative, 90, true, Grouped::none, 128, 16, 128, 1, 1, 8, 1},
                                  {.stages = 4, .packing = {{WeightFormat::int4, ScaleType::f16, true}, 32}}},
                                 kTransposed};
constexpr KernelConfig kWideDecoding{{{Family::cooperative, 90, true, Grouped::none, 128, 64, 128, 1, 1, 8, 1},
                                      {.stages = 4, .packing = {{WeightFormat::nvfp4, ScaleType::e4m3}, 16}}},
                                     kTransposed};
constexpr KernelConfig kExponentials{
    {{Family::cooperative, 90, false, Grouped::none, 64, 64, 64, 1, 1, 4, 1}, {.stages = 4}},
    {.d_type = DType::bf16, .d_aligned = true, .bias = Bias::per_column, .exponentials = Exponentials::capped}};
constexpr ElementwiseConfig kReduce{{.activation = Activation::silu}, DType::f32, Grouped::none, true};
constexpr RepackConfig kRepack{.type = DType::bf16};
constexpr RepackConfig kSplitting{.type = DType::f32, .whole_words = true, .splits = true};
constexpr RepackConfig kPadding{.transposes = true, .whole_words = true, .pads_groups = true};
constexpr QuantizeConfig kQuantize{.first = {DType::e4m3, Span::one, Span::all},
                                   .second = {DType::e5m2, Span::block, Span::one, true}};

}  // namespace

void instantiate_layer(const HopperParams& hopper, const SortParams& sort, const CombineParams& rows,
                       const RoutingParams& routing, const FewTokensParams& few, const DerivativeParams& derivative) {
  hopper_gemm<kGated>(hopper);
  hopper_gemm<kGateGradient>(hopper);
  hopper_gemm<kTokensAlongM>(hopper);
  hopper_gemm<kExponentials>(hopper);
  gate_pass<kGradient, DType::bf16, false>(hopper.gate);
  gate_pass<kSwiglu, DType::bf16, true>(hopper.gate);
  QuantizedDerivative<kDerivative>(derivative).run();
  FewTokens<kFewGated>(few).run();
  FewTokens<kFewDown>(few).run();
  scatter_quantized<DType::bf16>(rows);
  Sort(sort).run();
  combine<DType::bf16>(rows);
  scatter<DType::bf16>(rows);
  routing_gradient<DType::bf16>(routing);
}

void instantiate_packed(const DecodingHopperParams& hopper, const ConvertParams<true>& pack,
                        const ConvertParams<false>& unpack, const ExpandParams& expand, const OrderParams& order,
                        const u32* words) {
  hopper_gemm<kDecoding>(hopper);
  hopper_gemm<kWideDecoding>(hopper);
  static_cast<void>(E2m1Decoder<DType::bf16>().decode(words, 0, 0));
  convert_weight(pack);
  convert_weight(unpack);
  static constexpr WeightCoding kCoding;
  expand_weight<DType::bf16, kCoding>(expand);
  order_columns(order);
}

void instantiate_loss(const TargetsParams& targets, const ReferenceParams& references, const SoftmaxParams& softmax,
                      const ScaleRowsParams& rows, const DeferredParams& deferred, const TotalParams& total) {
  read_targets(targets);
  reference_logits(references);
  softmax_rows<LogitsRow<DType::bf16>>(softmax);
  softmax_rows<ExponentialsRow>(softmax);
  scale_rows<DType::f32, DType::bf16, DType::bf16>(rows);
  DeferredEntries<DType::bf16, DType::f32>::run(deferred);
  total_loss(total);
}

void instantiate_full_precision(const SplittingHopperParams& hopper, const MultistageParams& multistage,
                                const RepackParams& repack) {
  hopper_gemm<kSplit>(hopper);
  Repack<kSplitting>(repack).run();
  hopper_gemm<kHopperF64>(hopper);
  multistage_gemm<kF64>(multistage);
  vector_gemm<kVector>(multistage);
  direct_gemm<kDirect>(multistage);
}

void instantiate_kernels(const HopperParams& hopper, const MultistageParams& multistage, const ReduceParams& partials,
                         const RepackParams& repack, const TableParams& table, const QuantizeParams& quantize,
                         const ClearParams& words) {
  hopper_gemm<kCooperative>(hopper);
  hopper_gemm<kPingPong>(hopper);
  multistage_gemm<kTf32>(multistage);
  multistage_gemm<kExact>(multistage);
  hopper_gemm<kRows>(hopper);
  hopper_gemm<kDepth>(hopper);
  hopper_gemm<kList>(hopper);
  Table(table).run();
  reduce<kReduce>(partials);
  Repack<kRepack>(repack).run();
  hopper_gemm<kBlockScaled>(hopper);
  Repack<kPadding>(repack).run();
  Quantize<kQuantize>(quantize).run();
  QuantizeRows<kQuantize>(quantize).run();
  clear(words);
}

}  // namespace raddle::detail
