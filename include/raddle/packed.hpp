// Weights in 4 or 8 bits, for GEMMs whose activations keep their float type. Set the fields of each struct by name.
#pragma once

#include <optional>

#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle {

/// E matrices of [N,K], whose element is (what its code stands for) * scale * global scale.
struct PackedLayout {
  WeightFormat format = WeightFormat::int4;
  std::int64_t matrices = 1;      ///< E
  std::int64_t rows = 0;          ///< N, the outputs.
  std::int64_t columns = 0;       ///< K, the inputs.
  std::int64_t group_size = 128;  ///< The columns that share a scale. The last group may be short.
  std::int64_t group_rows = 1;    ///< The rows that share one: 1, or for fp8 also 128.
  ScaleType scale_type = ScaleType::bf16;
  bool has_zeros = false;  ///< Only int4 and int8.
  bool has_global_scale = false;
  bool has_order = false;

  friend bool operator==(const PackedLayout&, const PackedLayout&) = default;
};

/// The memory that a weight of this layout takes.
std::size_t packed_bytes(const PackedLayout& layout);

/// The bytes are in the order in which the kernels read them, which may change between releases. Store its parts.
struct PackedWeight {
  const void* data = nullptr;  ///< Aligned to 16 bytes.
  PackedLayout layout{};
  Device device{};
};

/// A packed weight as plain arrays, with any strides. The optional ones are set if the layout has them. The bytes of
/// an i8 view count as unsigned.
template <class Array>
struct BasicWeightParts {
  Array codes{};                        ///< [E,N,K], i8, with a code in each byte's low bits. fp8's may be e4m3.
  Array scales{};                       ///< [E, N / group_rows, K / group_size], rounded up. e8m0 is in i8.
  std::optional<Array> zeros{};         ///< i8, in the shape of `scales`.
  std::optional<Array> global_scale{};  ///< [E,N], f32.
  /// [E,K], i32: each column once, sorted by group, where the groups are scattered. The codes keep their own order.
  std::optional<Array> order{};
};
using WeightParts = BasicWeightParts<View>;
using ConstWeightParts = BasicWeightParts<ConstView>;

/// Writes packed_bytes(layout) bytes at `data`, on the device of the parts. It does not wait for the GPU, so it checks
/// no value: a 4-bit code is its byte's low nibble.
PackedWeight pack_weight(const ConstWeightParts& parts, const PackedLayout& layout, void* data,
                         const Options& options = {});
/// Writes the parts from which `pack_weight` would make the same weight.
void unpack_weight(const PackedWeight& weight, const WeightParts& parts, const Options& options = {});

/// `out` is [E,N,K], or [N,K] for one matrix, and f16, bf16 or f32. Each element is worked out in f32 and rounded.
void dequantize(const PackedWeight& weight, const View& out, const Options& options = {});

/// out = x weight^T + bias, for one matrix. `x` is [T,K] and `out` [T,N], both f16, bf16 or f32. The bias is [N], of
/// any of those types.
void linear(const ConstView& x, const PackedWeight& weight, const View& out, const std::optional<ConstView>& bias = {},
            const Options& options = {});

/// x_gradient = out_gradient weight.
void linear_backward(const ConstView& out_gradient, const PackedWeight& weight, const View& x_gradient,
                     const Options& options = {});

}  // namespace raddle
