// The parameters of a user's kernel, as constants that both NVRTC and the host compiler can hand back.
#pragma once

#include "kernels/lib/base.cuh"

struct __half;
struct __nv_bfloat16;

namespace raddle::detail {

/// A scalar, or what a pointer points to.
struct Parameter {
  enum class Kind : u8 { boolean, signed_integer, unsigned_integer, floating, bfloat, tensor_map, other };

  Kind kind = Kind::other;
  int bytes = 0;      // of one number, also in a vector of them
  int alignment = 0;  // of what a pointer points to; 0 for a scalar
  bool is_const = false;

  [[nodiscard]] constexpr bool is_pointer() const { return alignment != 0; }

  /// A template argument, which NVRTC spells out in a symbol's name.
  [[nodiscard]] constexpr int code() const {
    return static_cast<int>(kind) | (is_const ? 8 : 0) | bytes << 4 | alignment << 12;
  }
  static constexpr Parameter from_code(int code) {
    return {static_cast<Kind>(code & 7), code >> 4 & 0xff, code >> 12, (code & 8) != 0};
  }
};

template <class T, class... Others>
inline constexpr bool kIsAnyOf = (kIsAnyOf<T, Others> || ...);
template <class T, class Other>
inline constexpr bool kIsAnyOf<T, Other> = false;
template <class T>
inline constexpr bool kIsAnyOf<T, T> = true;

template <class T>
constexpr Parameter describe_scalar() {
  using Kind = Parameter::Kind;
  if constexpr (kIsAnyOf<T, bool>) {
    return {Kind::boolean, 1};
  } else if constexpr (kIsAnyOf<T, char, signed char, short, int, long, long long>) {
    return {Kind::signed_integer, sizeof(T)};
  } else if constexpr (kIsAnyOf<T, u8, u16, u32, u64, unsigned long long>) {
    return {Kind::unsigned_integer, sizeof(T)};
  } else if constexpr (kIsAnyOf<T, __half, float, double>) {
    return {Kind::floating, sizeof(T)};
  } else if constexpr (kIsAnyOf<T, __nv_bfloat16>) {
    return {Kind::bfloat, 2};
  } else if constexpr (__is_enum(T)) {
    return describe_scalar<__underlying_type(T)>();
  } else if constexpr (kIsAnyOf<T, TensorMap>) {
    return {Kind::tensor_map, sizeof(T)};
  } else {
    return {};
  }
}

/// float4, half2 and their like point to arrays of their first member's type.
template <class T>
constexpr Parameter describe_pointer(bool is_const) {
  if constexpr (requires { sizeof(T[1]); }) {  // it is neither void nor incomplete
    Parameter element = describe_scalar<T>();
    if constexpr (requires { describe_scalar<decltype(T::x)>(); }) element = describe_scalar<decltype(T::x)>();
    return {element.kind, element.bytes, alignof(T), is_const};
  } else {
    return {Parameter::Kind::other, 0, 1, is_const};
  }
}

template <class T>
inline constexpr Parameter kParameter = describe_scalar<T>();
template <class T>
inline constexpr Parameter kParameter<T*> = describe_pointer<T>(false);
template <class T>
inline constexpr Parameter kParameter<const T*> = describe_pointer<T>(true);
template <class T>
inline constexpr Parameter kParameter<volatile T*> = describe_pointer<T>(false);
template <class T>
inline constexpr Parameter kParameter<const volatile T*> = describe_pointer<T>(true);
template <class T>
inline constexpr Parameter kParameter<T* __restrict__> = kParameter<T*>;

template <class... Parameters>
Constants<kParameter<Parameters>.code()...> codes_of(void (*kernel)(Parameters...));

}  // namespace raddle::detail
