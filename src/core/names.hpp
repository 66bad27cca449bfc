// The words for types and modes, in messages, flags and files alike.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "raddle/gemm.hpp"

namespace raddle::detail {

/// The names of an enumeration's values, in order.
template <class Enum>
inline constexpr std::nullptr_t kNames{};
template <>
inline constexpr std::string_view kNames<DType>[] { "f16", "bf16", "f32", "i8", "i32", "i64", "e4m3", "e5m2", "f64" };
template <>
inline constexpr std::string_view kNames<Activation>[] { "none", "relu", "gelu", "silu" };
template <>
inline constexpr std::string_view kNames<Split>[] {
  "automatic", "none", "serial", "parallel", "cluster", "stream_k", "hybrid"
};
template <>
inline constexpr std::string_view kNames<Raster>[] { "automatic", "along_m", "along_n" };
template <>
inline constexpr std::string_view kNames<Recipe>[] { "tensor", "row", "block", "block_1d" };
template <>
inline constexpr std::string_view kNames<Gate>[] {
  "swiglu", "geglu", "geglu_tanh", "clamped_swiglu", "limited_swiglu"
};
template <>
inline constexpr std::string_view kNames<WeightFormat>[] { "int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4" };
template <>
inline constexpr std::string_view kNames<ScaleType>[] { "f16", "bf16", "f32", "e4m3", "e8m0" };

template <class Enum>
constexpr std::span<const std::string_view> names() {
  return kNames<Enum>;
}

/// "unknown" for a value outside the enumeration.
template <class Enum>
std::string_view name_of(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names<Enum>().size() ? names<Enum>()[index] : "unknown";
}

template <class Enum>
std::optional<Enum> parse_name(std::string_view name) {
  for (std::size_t index = 0; index < names<Enum>().size(); ++index) {
    if (names<Enum>()[index] == name) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

/// As "cuda:0", "cpu" or "sim".
std::string device_name(Device device);

/// Whether the pieces of `pattern`, separated by `*`, are found in `name` in order.
bool matches(std::string_view pattern, std::string_view name);

}  // namespace raddle::detail
