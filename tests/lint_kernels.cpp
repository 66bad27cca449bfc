// The kernels are compiled at run time, where no linter sees them. This instantiates every part for the host, so that
// compiler warnings and clang-tidy cover them too. It is compiled and never linked.
#include "kernels/hopper_gemm.cuh"
#include "kernels/multistage_gemm.cuh"
#include "kernels/reduce.cuh"
#include "kernels/repack.cuh"
#include "kernels/table.cuh"

namespace raddle::detail {
namespace {

constexpr EpilogueConfig kFused{DType::bf16, false,           true, true, DType::bf16, true, Bias::per_column,
                                DType::f32,  Activation::gelu};
constexpr EpilogueConfig kStrided{DType::i32,    true,       false,           true, DType::i32, false,
                                  Bias::per_row, DType::i32, Activation::relu};

constexpr KernelConfig kCooperative{
    Family::cooperative, 90, DType::bf16, false, false, Major::k, Major::mn, 128, 256, 64, 4, 2, 1, 8, 1, kFused};
constexpr KernelConfig kPingPong{
    Family::pingpong, 90, DType::i8, false, true, Major::k, Major::k, 64, 64, 128, 4, 1, 1, 4, 1, kStrided};
constexpr KernelConfig kTf32{
    Family::multistage, 80, DType::f32, true, false, Major::k, Major::k, 64, 64, 32, 3, 1, 1, 2, 2, kFused};
constexpr KernelConfig kExact{
    Family::multistage, 90, DType::f32, false, false, Major::mn, Major::k, 64, 64, 16, 3, 1, 1, 2, 2, {}};
constexpr KernelConfig kReduce{.family = Family::reduce, .epilogue = {.activation = Activation::silu}};
constexpr KernelConfig kRepack{.family = Family::repack};
constexpr KernelConfig kRows{
    Family::cooperative,       90, DType::bf16,  false, true, Major::mn, Major::k, 128, 32, 64, 4, 2, 1, 8, 1,
    {DType::bf16, true, true}, 16, Grouped::rows};
constexpr KernelConfig kDepth{
    Family::pingpong, 90, DType::f16, false, false, Major::mn, Major::mn, 64, 64, 64, 4, 1, 1, 4, 1, {}, 0,
    Grouped::depth};
constexpr KernelConfig kList{
    Family::cooperative, 90, DType::f16, false, false, Major::k, Major::mn, 128, 64, 64, 4, 1, 1, 8, 1, {}, 0,
    Grouped::list};
constexpr KernelConfig kTable{.family = Family::table};

}  // namespace

void instantiate_kernels(const HopperParams& hopper, const MultistageParams& multistage, const ReduceParams& reduce,
                         const RepackParams& repack, const TableParams& table) {
  HopperGemm<kCooperative>(hopper).run();
  HopperGemm<kPingPong>(hopper).run();
  MultistageGemm<kTf32>(multistage).run();
  MultistageGemm<kExact>(multistage).run();
  HopperGemm<kRows>(hopper).run();
  HopperGemm<kDepth>(hopper).run();
  HopperGemm<kList>(hopper).run();
  Table<kTable>(table).run();
  Reduce<kReduce>(reduce).run();
  Repack<kRepack>(repack).run();
}

}  // namespace raddle::detail
