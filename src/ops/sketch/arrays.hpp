// The arrays of a sketched layer, which have no memory.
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

/// [E,K,N].
inline View stack_of(const LayerSketch& layer, std::int64_t k, std::int64_t n) {
  return layer.transposed ? array_of(layer.type, {layer.experts, k, n})
                          : array_of(layer.type, {layer.experts, n, k}).transposed();
}

inline std::optional<View> bias_of(const LayerSketch& layer, const std::vector<std::int64_t>& shape) {
  return layer.bias ? std::optional(array_of(*layer.bias, shape)) : std::nullopt;
}

inline View gradient_of(const LayerSketch& layer, View output) {
  if (layer.broadcast_gradient) output.strides = {};
  return output;
}

/// `source` in fp8. If it is stored `transposed`, `block` is that of the transpose.
inline Quantized form_of(View source, DType type, Block block, bool transposed) {
  if (transposed) source = source.transposed();
  std::vector<std::int64_t> shape(source.shape.begin(), source.shape.begin() + source.rank);
  const View data = array_of(type, shape, 16);
  const auto count = [](std::int64_t& extent, std::int64_t side) {
    extent = side == Block::kAll ? 1 : ceil_div(extent, side);
  };
  count(shape[shape.size() - 2], block.rows);
  count(shape.back(), block.columns);
  const View scales = array_of(DType::f32, shape);
  if (!transposed) return {data, scales, block};
  return {data.transposed(), scales.transposed(), {block.columns, block.rows}};
}

}  // namespace raddle::detail
