// mma.sync: one warp multiplies 16 rows of A by 8 columns of B over 32 bytes of K.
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

}  // namespace raddle::detail::arch
