#include "src/ops/sketch/products.hpp"

namespace raddle::detail {
namespace {

using Content = SketchedArray::Content;

struct Multiplicand {
  View values{};
  std::optional<View> scales{};

  [[nodiscard]] Multiplicand transposed() const {
    return {values.transposed(), scales ? std::optional(scales->transposed()) : std::nullopt};
  }
};

/// An array for the GEMM that sums along its rows, and for the one that sums down its columns.
struct TwoWays {
  Multiplicand along{};
  Multiplicand down{};
};

class Products {
 public:
  Products(const LayerSketch& layer, const Arrays& arrays, const Options& options)
      : layer_(layer), arrays_(arrays), options_(options), is_grouped_(layer.kind == LayerSketch::Kind::grouped) {}

  void call() const {
    const View x = arrays_.make("x", Content::tokens, {layer_.tokens, layer_.hidden});
    const View out = arrays_.make("the output", Content::result, {layer_.tokens, layer_.width});
    const View w = arrays_.placed("the weight", Content::weights,
                                  is_grouped_ ? stack_of(layer_, layer_.hidden, layer_.width)
                                              : array_of(layer_.type, {layer_.width, layer_.hidden}).transposed());
    const TwoWays inputs = tokens(x, DType::e4m3, true, layer_.wants_weights);
    const TwoWays weights = quantized_weights(w);
    multiply(inputs.along, weights.down, out,
             is_grouped_ ? arrays_.bias({layer_.experts, layer_.width}) : arrays_.bias({layer_.width}));
    if (!layer_.trains()) return;

    const View gradient = arrays_.gradient_of(out);
    const DType type = layer_.recipe == Recipe::tensor ? DType::e5m2 : DType::e4m3;
    const TwoWays gradients = tokens(gradient, type, layer_.wants_x, layer_.wants_weights);
    if (const auto x_gradient = arrays_.result(layer_.wants_x, "x's gradient", x)) {
      multiply(gradients.along, weights.along.transposed(), *x_gradient);
    }
    if (!layer_.wants_weights) return;
    const View w_gradient = arrays_.placed("the weight's gradient", Content::result, w);
    if (layer_.transposed) {
      sum_over_tokens(inputs.down, gradients.down, w_gradient);
    } else {
      sum_over_tokens(gradients.down, inputs.down, w_gradient.transposed());
    }
    if (is_grouped_ && layer_.bias) {
      const View sums = array_of(DType::f32, {layer_.experts, 1, layer_.width});
      grouped_gemm(arrays_.make("ones", Content::scales, {1, layer_.tokens}), gradient,
                   arrays_.placed("the bias's gradient", Content::result, sums), groups_, {}, options_);
    }
  }

 private:
  [[nodiscard]] Block block(int rows) const {
    if (layer_.recipe == Recipe::block) return {rows, 128};
    return {layer_.recipe == Recipe::row ? 1 : Block::kAll, Block::kAll};
  }

  [[nodiscard]] TwoWays tokens(const View& rows, DType type, bool wants_along, bool wants_down) const {
    if (!layer_.recipe) return {{rows}, {rows}};
    View padded = rows;
    if (is_grouped_) padded.shape[0] = padded_extent(layer_.tokens, layer_.experts);
    const Quantized along = arrays_.form_of(rows, type, block(1), false);
    const Quantized down = arrays_.form_of(padded, type, block(1), true);
    if (!wants_down) {
      quantize(rows, along, options_);
    } else if (!wants_along) {
      is_grouped_ ? grouped_quantize(rows, groups_, down, options_) : quantize(rows, down, options_);
    } else {
      is_grouped_ ? grouped_quantize_both(rows, groups_, along, down, options_)
                  : quantize_both(rows, along, down, options_);
    }
    return {{along.data, along.scales}, {down.data, down.scales}};
  }

  [[nodiscard]] TwoWays quantized_weights(const View& w) const {
    if (!layer_.recipe) return {{w}, {w}};
    const Quantized along = arrays_.form_of(w, DType::e4m3, block(128), false);
    const Quantized down = arrays_.form_of(w, DType::e4m3, block(128), true);
    layer_.wants_x ? quantize_both(w, down, along, options_) : quantize(w, down, options_);
    return {{along.data, along.scales}, {down.data, down.scales}};
  }

  void multiply(const Multiplicand& a, const Multiplicand& b, const View& d,
                const std::optional<View>& bias = {}) const {
    call_gemm(a, b, d, groups_, {.bias = bias}, layer_.recipe);
  }

  void sum_over_tokens(const Multiplicand& a, const Multiplicand& b, const View& d) const {
    Groups groups = groups_;
    if (layer_.recipe) groups.padded = true;
    call_gemm(a.transposed(), b, d, groups, {}, layer_.recipe == Recipe::block ? Recipe::block_1d : layer_.recipe);
  }

  void call_gemm(const Multiplicand& a, const Multiplicand& b, const View& d, const Groups& groups, Epilogue epilogue,
                 std::optional<Recipe> recipe) const {
    if (recipe) epilogue.scales = {*recipe, a.scales.value(), b.scales.value()};
    if (is_grouped_) return grouped_gemm(a.values, b.values, d, groups, epilogue, options_);
    gemm(a.values, b.values, d, epilogue, options_);
  }

  const LayerSketch& layer_;
  const Arrays& arrays_;
  const Options& options_;
  bool is_grouped_;
  Groups groups_{is_grouped_
                     ? arrays_.placed("the groups' sizes", Content::indices, array_of(DType::i32, {layer_.experts}))
                     : View()};
};

}  // namespace

void call_products(const LayerSketch& layer, const Arrays& arrays, const Options& options) {
  Products(layer, arrays, options).call();
}

}  // namespace raddle::detail
