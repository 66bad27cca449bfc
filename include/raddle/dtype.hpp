// Element types, activations and gates. The kernels include this header too, so it uses no standard header.
#pragma once

namespace raddle {

/// i64 is for group sizes and the like: nothing multiplies it. e4m3 and e5m2 are the OCP's fp8 formats, of which the
/// first has no infinity. Later releases may add types.
enum class DType : unsigned char { f16, bf16, f32, i8, i32, i64, e4m3, e5m2, f64 };

/// `gelu` is the exact form, x * Phi(x); `silu` is x / (1 + exp(-x)). All three pass NaN through.
enum class Activation : unsigned char { none, relu, gelu, silu };

/// How an expert joins its gate g and its up projection u.
enum class Gate : unsigned char {
  swiglu,          ///< silu(g) u
  geglu,           ///< gelu(g) u
  geglu_tanh,      ///< The same with gelu's tanh approximation.
  clamped_swiglu,  ///< gpt-oss's g sigmoid(alpha g) (u + 1), with g at most `limit`, and u within it either way.
  limited_swiglu,  ///< silu(g) u, with g and u clamped likewise, as in DeepSeek-V4.
};

/// What the codes of a packed weight stand for, before their scales.
enum class WeightFormat : unsigned char {
  int4,   ///< The code less its zero point, which is 8 by default.
  int8,   ///< Likewise, by default 128.
  fp8,    ///< e4m3
  mxfp4,  ///< e2m1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then their negatives.
  nvfp4,  ///< Likewise.
  nf4,    ///< QLoRA's 16 quantiles of the normal distribution, from -1 to 1.
};

/// Of a packed weight's scales. An `e8m0` byte b stands for 2^(b - 127).
enum class ScaleType : unsigned char { f16, bf16, f32, e4m3, e8m0 };

/// Bytes in one element.
constexpr int size_of(DType type) {
  switch (type) {
    case DType::i8:
    case DType::e4m3:
    case DType::e5m2:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::i64:
    case DType::f64:
      return 8;
    case DType::f32:
    case DType::i32:
      break;
  }
  return 4;
}

}  // namespace raddle
