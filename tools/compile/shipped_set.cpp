// The set is a list of layers, and the planner says which kernels those need. A kernel depends on a width only through
// its alignment and a few thresholds, so each layer comes in sizes on both sides of those.
#include "tools/compile/shipped_set.hpp"

#include "src/backend/cuda/backend.hpp"
#include "src/ops/sketch/sketch.hpp"

namespace raddle::detail::tool {
namespace {

using Kind = LayerSketch::Kind;
using Layers = std::vector<LayerSketch>;

constexpr int kArch = 90;

Layers sized(Kind kind, const std::vector<std::int64_t>& hidden, const std::vector<std::int64_t>& widths) {
  const bool has_experts = kind == Kind::grouped || kind == Kind::experts;
  const LayerSketch layer{.kind = kind, .experts = has_experts ? 8 : 1, .wants_x = true, .wants_weights = true};
  return with_each(with_each({layer}, &LayerSketch::hidden, hidden), &LayerSketch::width, widths);
}

Layers with_biases(const Layers& layers) { return with_each(layers, &LayerSketch::bias, {std::nullopt, DType::bf16}); }
Layers in_both_orders(const Layers& layers) { return with_each(layers, &LayerSketch::transposed, {false, true}); }
Layers in_fp8(const Layers& layers) { return with_each(layers, &LayerSketch::recipe, {Recipe::block}); }

Layers packed(const Layers& layers, const PackedLayout& format) {
  const auto layout_of = [format](std::int64_t matrices, std::int64_t n, std::int64_t k) {
    PackedLayout layout = format;
    layout.matrices = matrices;
    layout.rows = n;
    layout.columns = k;
    return layout;
  };
  return with_each(layers, &LayerSketch::packing, {layout_of});
}

Layers like_gpt_oss(Layers experts) {
  for (LayerSketch& layer : experts) {
    layer.bias = DType::bf16;
    layer.transposed = layer.interleaved = true;
    layer.gate = Gate::clamped_swiglu;
  }
  return experts;
}

struct Family {
  std::string_view name;
  std::vector<Layers> layers;
};

std::vector<Family> families() {
  // Thin weights have kernels of their own, and a wide expert gets a copy of its tokens.
  const std::vector<std::int64_t> widths{16, 4096};
  const Layers linear = with_biases(sized(Kind::linear, widths, widths));
  const Layers grouped = in_both_orders(sized(Kind::grouped, {4096}, {4096}));
  const Layers experts = sized(Kind::experts, {2048}, {704, 768, 14336});
  const Layers mlp = sized(Kind::mlp, widths, widths);
  // A small vocabulary has plain logits, and beside a small hidden size the weight's gradient is summed in f32.
  const Layers loss = sized(Kind::loss, widths, {16, 1024, 32000});
  const PackedLayout int4{.format = WeightFormat::int4, .has_zeros = true};
  const PackedLayout symmetric_int4{.format = WeightFormat::int4};
  const PackedLayout mxfp4{.format = WeightFormat::mxfp4, .group_size = 32, .scale_type = ScaleType::e8m0};
  const auto all_packed = [&](const PackedLayout& format) {
    return std::vector{packed(linear, format), packed(mlp, format), packed(experts, format)};
  };
  return {
      {"linear", {linear}},
      {"grouped", {with_biases(grouped)}},
      {"experts", {in_both_orders(experts)}},
      {"gpt-oss", {like_gpt_oss(experts), packed(like_gpt_oss(experts), mxfp4)}},
      {"mlp", {with_each(mlp, &LayerSketch::gate, {Gate::swiglu, Gate::geglu_tanh})}},
      {"loss", {with_each(loss, &LayerSketch::softcap, {std::nullopt, 30.0F})}},
      {"loss-bias", {with_biases(sized(Kind::loss, widths, {32000}))}},
      {"odd-vocabulary", {sized(Kind::loss, {4096}, {50257}), sized(Kind::linear, {4096}, {50257})}},
      {"fp8-linear", {in_fp8(linear)}},
      {"fp8-grouped", {in_fp8(grouped)}},
      {"fp8-experts", {in_fp8(experts), with_each(in_fp8(experts), &LayerSketch::fp8_weights, {DType::e4m3})}},
      {"fp8-mlp", {in_fp8(mlp)}},
      {"int4", all_packed(int4)},
      {"int4-symmetric", all_packed(symmetric_int4)},
      {"mxfp4", all_packed(mxfp4)},
  };
}

}  // namespace

std::vector<ShippedKernel> shipped_kernels() {
  std::vector<ShippedKernel> shipped{{"probe", cuda::cluster_probe(kArch)}};
  KernelSet kernels;
  for (const Family& family : families()) {
    const std::size_t known = kernels.kernels().size();
    for (const Layers& layers : family.layers) {
      for (const LayerSketch& layer : layers) add_for_any_use(kernels, layer, reference_gpu(kArch), {});
    }
    for (const Kernel* kernel : std::span(kernels.kernels()).subspan(known)) {
      shipped.push_back({family.name, kernel->source});
    }
  }
  return shipped;
}

}  // namespace raddle::detail::tool
