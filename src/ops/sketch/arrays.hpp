// The arrays of a sketched layer.
#pragma once

#include <vector>

#include "kernels/lib/base.cuh"
#include "raddle/quantize.hpp"
#include "src/ops/sketch/sketch.hpp"

namespace raddle::detail {

/// Row-major, with rows that start a multiple of `pitch` elements apart.
inline View array_of(DType type, const std::vector<std::int64_t>& shape, std::int64_t pitch = 1) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = round_up(strides[axis - 1] * shape[axis - 1], pitch);
  }
  return {nullptr, type, shape, strides, Device::cpu()};
}

/// Makes the arrays of one layer, and has each of them placed.
class Arrays {
 public:
  using Content = SketchedArray::Content;

  Arrays(const LayerSketch& layer, const Placer& place) : layer_(layer), place_(place) {}

  [[nodiscard]] View placed(const char* name, Content content, const View& view) const {
    return place_({name, content, view});
  }

  /// Of the layer's type.
  [[nodiscard]] View make(const char* name, Content content, const std::vector<std::int64_t>& shape) const {
    return placed(name, content, array_of(layer_.type, shape));
  }

  /// A result that lies as `like` does, if it is wanted and there is such an array.
  [[nodiscard]] std::optional<View> result(bool wanted, const char* name, const std::optional<View>& like) const {
    return wanted && like ? std::optional(placed(name, Content::result, *like)) : std::nullopt;
  }

  [[nodiscard]] View indices(const std::vector<std::int64_t>& shape, std::int64_t choices) const {
    return place_({"the indices", Content::indices, array_of(DType::i64, shape), choices});
  }

  [[nodiscard]] std::optional<View> bias(const std::vector<std::int64_t>& shape) const {
    if (!layer_.bias) return std::nullopt;
    return placed("a bias", Content::weights, array_of(*layer_.bias, shape));
  }

  /// What the forward pass keeps for the backward pass, if there is one.
  [[nodiscard]] std::optional<View> kept(std::int64_t rows) const {
    if (!layer_.trains()) return std::nullopt;
    return make("what is kept", Content::intermediate, {rows, 2 * layer_.width});
  }

  [[nodiscard]] View gradient_of(const View& output) const {
    View gradient = placed("the output's gradient", Content::tokens, output);
    if (layer_.broadcast_gradient) gradient.strides = {};
    return gradient;
  }

  [[nodiscard]] PackedWeight packed(std::int64_t matrices, std::int64_t n, std::int64_t k) const {
    const PackedLayout layout = layer_.packing(matrices, n, k);
    const View bytes = place_({.name = "a packed weight", .content = Content::weights, .packing = layout});
    return {bytes.data, layout, bytes.device};
  }

  /// `source` in fp8. If it is stored `transposed`, `block` is that of the transpose. It is `given` unless the layer
  /// quantises it.
  [[nodiscard]] Quantized form_of(View source, DType type, Block block, bool transposed, bool given = false) const {
    if (transposed) source = source.transposed();
    std::vector<std::int64_t> shape(source.shape.begin(), source.shape.begin() + source.rank);
    const View data = placed("fp8 values", given ? Content::weights : Content::intermediate, array_of(type, shape, 16));
    const auto count = [](std::int64_t& extent, std::int64_t side) {
      extent = side == Block::kAll ? 1 : ceil_div(extent, side);
    };
    count(shape[shape.size() - 2], block.rows);
    count(shape.back(), block.columns);
    const View scales = placed("scales", given ? Content::scales : Content::intermediate, array_of(DType::f32, shape));
    if (!transposed) return {data, scales, block};
    return {data.transposed(), scales.transposed(), {block.columns, block.rows}};
  }

 private:
  const LayerSketch& layer_;
  const Placer& place_;
};

/// [E,K,N].
inline View stack_of(const LayerSketch& layer, std::int64_t k, std::int64_t n) {
  return layer.transposed ? array_of(layer.type, {layer.experts, k, n})
                          : array_of(layer.type, {layer.experts, n, k}).transposed();
}

}  // namespace raddle::detail
