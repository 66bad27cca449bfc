// `explain` and `warm` for the operations that are not GEMMs.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kLayer = " --arch=sm_90 --m=512 --k=1024 --n=512 --num_groups=8 --top_k=2";

TEST(OtherPlans, ExplainShowsEveryLaunch) {
  const Scratch scratch;
  const auto explain = [&](const std::string& flags) { return scratch.succeed("explain --operation=" + flags); };
  EXPECT_THAT(explain("transpose --arch=sm_90 --A=f16,f32"),
              AllOf(HasSubstr("1. sm90_repack_16bit_transposing"), HasSubstr("1. sm90_repack_32bit_transposing")));
  EXPECT_THAT(explain("quantize --arch=sm_90 --block=allxall"),
              AllOf(HasSubstr("1. sm90_clear"), HasSubstr("2. sm90_quantize_measure"), HasSubstr("3. sm90_quantize_")));
  const std::string forward = explain(std::string("moe_experts") + kLayer);
  EXPECT_THAT(forward, AllOf(HasSubstr("1. sm90_sort"), HasSubstr("_combine"), Not(HasSubstr("_routing"))));
  EXPECT_THAT(explain(std::string("moe_experts_backward") + kLayer),
              AllOf(HasSubstr("_combine"), HasSubstr("_routing")));
  EXPECT_THAT(forward, Not(HasSubstr("e4m3")));
  EXPECT_THAT(explain(std::string("moe_experts --B=e4m3") + kLayer), HasSubstr("e4m3"));
}

TEST(OtherPlans, AFewTokensTakeTwoLaunchesUnlessTheirBitsMustNotDependOnIt) {
  const Scratch scratch;
  const std::string layer = "explain --operation=moe_experts --arch=sm_90 --k=2048 --n=768 --num_groups=128 --top_k=8";
  for (const char* weights : {"", " --B=e4m3"}) {
    EXPECT_THAT(scratch.succeed(layer + weights + " --m=1"),
                AllOf(HasSubstr("1. sm90_few_tokens"), HasSubstr("2. sm90_few_tokens"), Not(HasSubstr("3. sm90"))));
    EXPECT_THAT(scratch.succeed(layer + weights + " --m=1 --batch_invariant"), Not(HasSubstr("few_tokens")));
    EXPECT_THAT(scratch.succeed(layer + weights + " --m=8"), Not(HasSubstr("few_tokens")));
  }
}

TEST(OtherPlans, ALargeLayerCopiesNoTokensBackwardAndQuantisesInItsGates) {
  const Scratch scratch;
  const std::string layer =
      "explain --operation=moe_experts_backward --arch=sm_90 --m=32768 --k=2048 --n=768 --num_groups=128 --top_k=8";
  const std::string both = scratch.succeed(layer);
  const std::string backward = both.substr(both.find("the backward pass"));
  EXPECT_THAT(backward, Not(HasSubstr("sm90_scatter")));
  const std::string label = "workspace: ";
  constexpr std::int64_t kGradientBytes = std::int64_t{32768} * 8 * 2 * 768 * 2;
  EXPECT_LT(std::stoll(backward.substr(backward.find(label) + label.size())), kGradientBytes * 101 / 100);
  EXPECT_THAT(scratch.succeed(layer + " --B=e4m3"),
              AllOf(HasSubstr("_blockscales_swiglu"), HasSubstr("_derivative_"), Not(HasSubstr("sm90_gate"))));
}

TEST(OtherPlans, ADenseLayerShowsItsFusedEpilogues) {
  const Scratch scratch;
  const auto explain = [&](const std::string& flags) {
    return scratch.succeed("explain --arch=sm_90 --m=512 --k=256 --n=4099 --operation=" + flags);
  };
  EXPECT_THAT(explain("linear_cross_entropy"), AllOf(HasSubstr("_exp"), Not(HasSubstr("gradient"))));
  EXPECT_THAT(explain("linear_cross_entropy_backward --bias=f32"),
              AllOf(HasSubstr("sm90_loss_scatter"), HasSubstr("the bias's gradient"), Not(HasSubstr("repack"))));
  EXPECT_THAT(explain("linear_cross_entropy --A=f16"), HasSubstr("sm90_loss_softmax_logits_f16"));
  EXPECT_THAT(explain("gated_mlp"), AllOf(HasSubstr("swiglu"), Not(HasSubstr("the backward pass"))));
  EXPECT_THAT(explain("gated_mlp_backward --recipe=row"), AllOf(HasSubstr("e4m3"), HasSubstr("the backward pass")));
}

TEST(OtherPlans, ALinearLayerTrainsWithThreeGemms) {
  const Scratch scratch;
  const std::string layer = "explain --arch=sm_90 --m=512 --k=256 --n=384 --operation=linear";
  EXPECT_THAT(scratch.succeed(layer + " --bias=bf16"), AllOf(HasSubstr("biasbf16"), Not(HasSubstr("384x256x512"))));
  for (const std::string recipe : {"none", "tensor", "row", "block"}) {
    EXPECT_THAT(scratch.succeed(fmt::format("{}_backward --recipe={}", layer, recipe)),
                AllOf(HasSubstr("512x384x256"), HasSubstr("512x256x384"), HasSubstr("384x256x512")));
  }
  EXPECT_THAT(scratch.succeed(layer + "_backward --B=int4"), AllOf(HasSubstr("_int4by"), HasSubstr("sm90_expand")));
}

TEST(OtherPlans, WithoutTokensWarmBuildsALayersKernelsForAnyNumber) {
  const Scratch scratch;
  const std::string layer = " --operation=linear --arch=sm_80 --k=4096 --n=4096";
  const std::string built = scratch.succeed("warm" + layer);
  const std::string shown = scratch.succeed("explain --m=1,17,100,1000,100000" + layer);
  std::set<std::string> kernels;
  for (std::size_t at = shown.find(". sm80_"); at != std::string::npos; at = shown.find(". sm80_", at + 1)) {
    EXPECT_THAT(built, HasSubstr(*kernels.insert(shown.substr(at + 2, shown.find('\n', at) - at - 1)).first));
  }
  EXPECT_GT(kernels.size(), 2);
}

TEST(OtherPlans, TheLossNeverHoldsAllOfManyLogits) {
  const Scratch scratch;
  const std::string loss = "explain --arch=sm_90 --operation=linear_cross_entropy --k=64 --m=2048 --n=";
  EXPECT_THAT(scratch.succeed(loss + "32000"), HasSubstr("in chunks of 1024"));
  EXPECT_THAT(scratch.succeed(loss + "1000"), HasSubstr("in chunks of 2048"));
}

TEST(OtherPlans, WarmBuildsTheKernelsThatExplainShows) {
  const Scratch scratch;
  for (const std::string& flags : {std::string("transpose --arch=sm_90"), std::string("moe_experts") + kLayer}) {
    const std::string shown = scratch.succeed("explain --operation=" + flags);
    const std::string built = scratch.succeed("warm --operation=" + flags);
    int kernels = 0;
    for (std::size_t at = shown.find(". sm90_"); at != std::string::npos; at = shown.find(". sm90_", at + 1)) {
      EXPECT_THAT(built, HasSubstr(shown.substr(at + 2, shown.find('\n', at) - at - 1)));
      ++kernels;
    }
    EXPECT_GT(kernels, 0);
  }
}

TEST(OtherPlans, BadUsageNamesItsCause) {
  const Scratch scratch;
  const std::string layer = std::string("explain --operation=moe_experts") + kLayer;
  scratch.expect_refusal("explain --operation=moe_experts --arch=sm_90 --n=8 --k=8", "needs --m (tokens)");
  scratch.expect_refusal("warm --operation=moe_experts --arch=sm_90 --n=8 --k=8", "needs --k (hidden size)");
  scratch.expect_refusal(layer + " --beta=1", "--operation=moe_experts takes no such flag");
  scratch.expect_refusal(layer + " --recipe=row", "takes none or block");
  scratch.expect_refusal(layer + " --A=tf32", "no tf32");
  scratch.expect_refusal(layer + " --A=bf16:column", "a row-major --A");
  scratch.expect_refusal(layer + " --A=f16 --B=bf16", "it must have --A's type");
  scratch.expect_refusal(layer + " --B=e4m3 --recipe=none", "fp8 under --recipe=block");
  scratch.expect_refusal(layer + " --svg=plan.svg", "--svg is for --operation=gemm");
  const std::string dense = "explain --arch=sm_90 --m=8 --k=8 --operation=";
  scratch.expect_refusal(dense + "linear_cross_entropy", "--n (vocabulary size)");
  scratch.expect_refusal(dense + "linear_cross_entropy --n=8 --recipe=row", "takes no such flag");
  scratch.expect_refusal(dense + "gated_mlp --n=8 --recipe=block_1d", "takes none, tensor, row or block");
  scratch.expect_refusal("explain --arch=sm_90 --top_k=2", "it is for moe_experts");
}

}  // namespace
}  // namespace raddle::test
