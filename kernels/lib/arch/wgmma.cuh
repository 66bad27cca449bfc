// WGMMA: a warpgroup multiplies 64 rows of A by N columns of B over 32 bytes of K, in the background.
// Kernels use these through Accumulator (kernels/gemm_sm90/mainloop/accumulator.cuh), which keeps them in order.
#pragma once

#include "kernels/lib/arch/wgmma_operands.cuh"
#include "kernels/lib/base.cuh"

namespace raddle::detail::arch {

/// Orders the warpgroup's earlier register accesses before the WGMMAs that follow.
RADDLE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a commit group.
RADDLE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` of the newest commit groups are in flight.
template <int Pending>
RADDLE_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// No instruction: it only stops the compiler from moving accesses to `value` across this point.
RADDLE_DEVICE void pin_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }

/// Any other width would compile to nothing.
#define RADDLE_IS_WIDTH(n, ...) width == (n) ||
constexpr bool is_listed(int width) { return RADDLE_EACH_WIDTH(RADDLE_IS_WIDTH) false; }
#undef RADDLE_IS_WIDTH

/// Like pin_register(), for the accumulators of a WGMMA of width N. One statement for all of them compiles much faster
/// than one for each.
template <int N, class T>
RADDLE_DEVICE void pin_registers(T* acc) {
  static_assert(is_listed(N));
#define RADDLE_PIN(n, ...)                              \
  if constexpr (N == (n) && static_cast<T>(0.5) == 0) { \
    asm volatile("" : RADDLE_SUMS_##n("+r")::"memory"); \
  } else if constexpr (N == (n)) {                      \
    asm volatile("" : RADDLE_SUMS_##n("+f")::"memory"); \
  }
  RADDLE_EACH_WIDTH(RADDLE_PIN)
#undef RADDLE_PIN
}

/// The parts of the instruction's text that depend on the types and on which operands are MN-major.
template <DType Input, DType InputB, bool TransposeA, bool TransposeB>
struct WgmmaText {
  static constexpr char kTypes[] = "k16.f32.bf16.bf16";
  static constexpr char kFlags[] = {',', '1', ',', '1', ',', '0' + TransposeA, ',', '0' + TransposeB, '\0'};
};
template <bool TransposeA, bool TransposeB>
struct WgmmaText<DType::f16, DType::f16, TransposeA, TransposeB>
    : WgmmaText<DType::bf16, DType::bf16, TransposeA, TransposeB> {
  static constexpr char kTypes[] = "k16.f32.f16.f16";
};
template <>
struct WgmmaText<DType::f32, DType::f32, false, false> {
  static constexpr char kTypes[] = "k8.f32.tf32.tf32";
  static constexpr char kFlags[] = ",1,1";
};
template <>
struct WgmmaText<DType::i8, DType::i8, false, false> {
  static constexpr char kTypes[] = "k32.s32.s8.s8";
  static constexpr char kFlags[] = " ";
};
template <DType Input, DType InputB>
requires(is_fp8(Input)) struct WgmmaText<Input, InputB, false, false> {
  static constexpr int kA = Input == DType::e5m2;
  static constexpr int kB = InputB == DType::e5m2;
  static constexpr char kTypes[] = {'k',      '3', '2',      '.', 'f', '3',      '2', '.',      'e',
                                    '4' + kA, 'm', '3' - kA, '.', 'e', '4' + kB, 'm', '3' - kB, '\0'};
  static constexpr char kFlags[] = ",1,1";
};

/// acc = A B, plus acc if `accumulate`. Each thread holds N / 2 of them; `a` and `b` are matrix
/// descriptors. An Input of f32 means tf32, and the low 13 bits of each operand are ignored. Only 16-bit operands may
/// be MN-major. Only fp8 operands may differ in type, and their accumulators keep about 14 bits.
template <DType Input, int N, bool TransposeA, bool TransposeB, DType InputB = Input>
RADDLE_DEVICE void wgmma(AccType<Input>* acc, u64 a, u64 b, bool accumulate) {
  static_assert(is_listed(N));
  static_assert(size_of(Input) == 2 || !(TransposeA || TransposeB));
  using Text = WgmmaText<Input, InputB, TransposeA, TransposeB>;
#define RADDLE_WGMMA(constraint, n, i_a, i_b, i_accumulate, i_types, i_flags, ...)                          \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #i_accumulate ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
               "%" #i_types " {" RADDLE_LIST_##n "}, %" #i_a ", %" #i_b ", p%" #i_flags "; }"               \
               : RADDLE_SUMS_##n(constraint)                                                                \
               : "l"(a), "l"(b), "r"(static_cast<int>(accumulate)), "C"(Text::kTypes), "C"(Text::kFlags))
#define RADDLE_WGMMA_WIDTH(n, ...)                \
  if constexpr (N == (n) && Input == DType::i8) { \
    RADDLE_WGMMA("+r", n, __VA_ARGS__);           \
  } else if constexpr (N == (n)) {                \
    RADDLE_WGMMA("+f", n, __VA_ARGS__);           \
  }
  RADDLE_EACH_WIDTH(RADDLE_WGMMA_WIDTH)
#undef RADDLE_WGMMA_WIDTH
#undef RADDLE_WGMMA
}

template <bool Accumulate, bool TransposeB>
struct RegisterWgmmaText {
  static constexpr char kFlags[] = {'0' + Accumulate, ',', '1', ',', '1', ',', '0' + TransposeB, '\0'};
};

/// Likewise, where each thread holds its fragment of a 16-bit A as mma.sync does. The tensor cores own `a` too, until
/// the commit group has finished.
template <DType Input, int N, bool Accumulate = true, bool TransposeB = false>
RADDLE_DEVICE void wgmma_from_registers(float* acc, const Vector<u32, 4>& a, u64 b) {
  static_assert(is_listed(N) && size_of(Input) == 2);
  using Types = WgmmaText<Input, Input, false, false>;
  using Flags = RegisterWgmmaText<Accumulate, TransposeB>;
#define RADDLE_WGMMA(n, i_a0, i_a1, i_a2, i_a3, i_b, i_types, i_flags)                                          \
  if constexpr (N == (n)) {                                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "%" #i_types " {" RADDLE_LIST_##n                       \
                 "}, {%" #i_a0 ", %" #i_a1 ", %" #i_a2 ", %" #i_a3 "}, %" #i_b ", %" #i_flags ";"               \
                 : RADDLE_SUMS_##n("+f")                                                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "C"(Types::kTypes), "C"(Flags::kFlags)); \
  }
  RADDLE_EACH_WIDTH(RADDLE_WGMMA)
#undef RADDLE_WGMMA
}

}  // namespace raddle::detail::arch
