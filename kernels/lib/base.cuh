// What every kernel header needs. NVRTC has no standard headers, and they would cost compile time if it had.
#pragma once

#include "raddle/dtype.hpp"

#ifdef __CUDACC__
#define RADDLE_DEVICE __device__ __forceinline__
#define RADDLE_UNROLL _Pragma("unroll")
#define RADDLE_NO_UNROLL _Pragma("unroll 1")
#else
#define RADDLE_DEVICE inline
#define RADDLE_UNROLL
#define RADDLE_NO_UNROLL
#endif

namespace raddle::detail {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i64 = long;
static_assert(sizeof(i64) == 8);

/// A byte address in the shared-memory window.
using SharedAddress = u32;

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpgroupSize = 128;

/// N values that move in one memory access.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T values[N];

  constexpr T& operator[](int i) { return values[i]; }
  constexpr const T& operator[](int i) const { return values[i]; }
};

/// The driver's description of a tensor to TMA.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// A ragged tensor map lets each box say where the tensor's lines end. It declares this many lines, and a box is placed
/// so that its end meets theirs. Two more axes then move it back: one with the lines' own stride, and one whose stride,
/// taken this many times, is minus that many lines, modulo 2^64.
inline constexpr int kRaggedLines = 1 << 30;

template <bool Condition, class IfTrue, class IfFalse>
struct Select {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Select<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool Condition, class IfTrue, class IfFalse>
using Conditional = typename Select<Condition, IfTrue, IfFalse>::Type;

/// The base of a config, for a template that takes only that.
template <class Part, const auto& Whole>
inline constexpr Part kPart = Whole;

/// Every config that another adds members to must pass this. C++ puts members in the padding that ends a base, and
/// NVRTC gives such members of a constant wrong values where a kernel reads them at run time.
template <class Base>
constexpr bool ends_without_padding() {
  struct Derived : Base {
    char next;
  };
  return sizeof(Derived) > sizeof(Base);
}

/// Stands for a value of any enumeration, in the configs that the host writes into a kernel's source.
struct Enumerator {
  int value;

  template <class Enum>
  constexpr operator Enum() const {  // NOLINT(google-explicit-constructor)
    return static_cast<Enum>(value);
  }
};

/// For a `To` that is a class. NVRTC 12.5's builtin does not instantiate one, so the assertion does.
template <class To, class From>
RADDLE_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

template <int Value>
struct Constant {};

template <int... Values>
struct Constants {};

/// The Constants from `First` up to `End`.
template <int First, int End, int... Before>
struct Between : Between<First + 1, End, Before..., First> {};
template <int First, int End, int... Before>
requires(First >= End) struct Between<First, End, Before...> : Constants<Before...> {
};

/// Calls `body` with each Constant. A pragma's loop stays rolled if its body is very large, and the registers that it
/// indexes then go to memory. Each call that encloses the body makes NVRTC copy it once more, so this is a fold and not
/// a recursion.
template <int... Values, class Body>
RADDLE_DEVICE void unrolled(Constants<Values...> /*values*/, [[maybe_unused]] const Body& body) {
  (body(Constant<Values>{}), ...);
}

/// The accumulator for values of this type.
template <DType Type>
using AccType = Conditional<size_of(Type) == 8, Conditional<Type == DType::f64, double, i64>,
                            Conditional<Type == DType::i8 || Type == DType::i32, int, float>>;

/// The unsigned integer that carries an element's bits.
template <int Bytes>
using Bits = Conditional<Bytes <= 2, Conditional<Bytes == 1, u8, u16>, Conditional<Bytes == 4, u32, u64>>;

constexpr bool is_fp8(DType type) { return type == DType::e4m3 || type == DType::e5m2; }
/// Of an fp8 type.
constexpr float largest_finite(DType type) { return type == DType::e4m3 ? 448.0F : 57344.0F; }

/// The side of a block that shares a scale. It is also how much of K the tensor cores add up before a promotion, and
/// what a group's part of K is padded to.
inline constexpr int kScaleBlock = 128;

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

}  // namespace raddle::detail
