// A layer that is known only by its sizes and types, for explaining it and for compiling its kernels ahead.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "raddle/gemm.hpp"
#include "raddle/packed.hpp"
#include "src/core/plan_kernels.hpp"

namespace raddle::detail {

/// Its arrays are contiguous, and its weights are stored as PyTorch's linear layers store them.
struct LayerSketch {
  enum class Kind : unsigned char { linear, grouped, experts, mlp, loss };

  Kind kind = Kind::linear;
  std::int64_t tokens = 1;
  std::int64_t hidden = 0;
  std::int64_t width = 0;  // the outputs, the intermediate size, or the classes
  std::int64_t experts = 1;
  std::int64_t top_k = 1;
  DType type = DType::bf16;
  std::optional<DType> bias{};
  std::optional<Recipe> recipe{};
  /// If the weights are packed: the layout of so many matrices of [N,K].
  std::function<PackedLayout(std::int64_t matrices, std::int64_t n, std::int64_t k)> packing{};
  bool transposed = false;             // each expert's or group's matrix is stored as [K,N]
  std::optional<DType> fp8_weights{};  // of experts, with block scales
  DType routing = DType::f32;          // of the experts' routing weights
  Gate gate = Gate::swiglu;
  bool interleaved = false;
  std::optional<float> softcap{};
  std::int64_t chunk_tokens = 0;

  // Which passes run, and how.
  bool wants_x = false;  // a gradient
  bool wants_weights = false;
  bool broadcast_gradient = false;  // the output's gradient has strides of 0, as that of a sum has
  bool as_pytorch = false;          // with the calls that raddle.torch makes around the layer's own

  [[nodiscard]] bool trains() const { return wants_x || wants_weights; }
};

/// Each of the layers with each of the values in one field.
template <class Field>
std::vector<LayerSketch> with_each(const std::vector<LayerSketch>& layers, Field LayerSketch::*field,
                                   const std::vector<Field>& values) {
  std::vector<LayerSketch> result;
  for (LayerSketch layer : layers) {
    for (const Field& value : values) {
      layer.*field = value;
      result.push_back(layer);
    }
  }
  return result;
}

/// One of the arrays that a sketched call takes.
struct SketchedArray {
  enum class Content : unsigned char { tokens, weights, scales, indices, intermediate, result };

  const char* name;
  Content content;
  View view{};                            // without memory
  std::int64_t choices = 0;               // indices are below this
  std::optional<PackedLayout> packing{};  // takes the place of the view
};

/// Gives an array's view its address and its device. The same layer always asks for its arrays in the same order.
using Placer = std::function<View(const SketchedArray&)>;

/// Is enough for a dry run.
inline View without_memory(const SketchedArray& array) { return array.view; }

/// Makes the calls of its forward pass and, if it trains, of its backward pass.
void call_layer(const LayerSketch& layer, const Placer& place, const Options& options);

/// Of its forward pass and, if it trains, its backward pass. Without a `gpu`, they are for the cpu back end.
Plans plans_of(const LayerSketch& layer, const Gpu* gpu, const Options& options);

/// Adds every kernel that the layer needs for any number of tokens: in inference and, if it trains, however it does.
void add_for_any_use(KernelSet& kernels, const LayerSketch& layer, const Gpu& gpu, const Options& options);

}  // namespace raddle::detail
