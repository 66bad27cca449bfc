// mma.sync: one warp multiplies 16 rows of A by 8 columns of B over 32 bytes of K, or over 8 elements of f64.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::arch {

/// Adds to the four `acc` of this lane. An Input of f32 means tf32, and the low 13 bits of each operand are ignored.
template <DType Input>
RADDLE_DEVICE void mma_sync(AccType<Input>* acc, Vector<u32, 4> a, u32 b0, u32 b1) {
#define RADDLE_MMA(instruction, constraint)                                                     \
  asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
               : constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (Input == DType::f16) {
    RADDLE_MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (Input == DType::bf16) {
    RADDLE_MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (Input == DType::f32) {
    RADDLE_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else {
    RADDLE_MMA("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", "+r");
  }
#undef RADDLE_MMA
}

/// Likewise in f64, where each product is added by an IEEE fused multiply-add. With g and t the quotient and the
/// remainder of its number by 4, a lane has A's rows g and g + 8 at k = t, then both at k = t + 4, and B's column g at
/// those two.
RADDLE_DEVICE void mma_sync_f64(double* acc, const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
  RADDLE_UNROLL
  for (int i = 0; i < 4; ++i) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(acc[i % 2 * 2]), "+d"(acc[i % 2 * 2 + 1])
                 : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

}  // namespace raddle::detail::arch
