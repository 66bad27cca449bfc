#include "src/sim/tensor_core.hpp"

#include <array>
#include <memory>

// Nearly all of a simulated product's arithmetic is here.
#ifdef __x86_64__
#define RADDLE_WIDE_CLONES __attribute__((target_clones("avx2", "default")))
#else
#define RADDLE_WIDE_CLONES
#endif

namespace raddle::detail::sim {
namespace {

constexpr int kLanes = 8;
constexpr int kMaxDepth = 32;
using Floats = float __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using Ints = int __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using Words = u32 __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

struct alignas(64) Scratch {
  std::array<float, kMaxDepth * 64UL> a;
  std::array<float, kMaxDepth * 256UL> b;
};

/// Element `part` of each word.
[[gnu::always_inline]] inline void widen(DType input, const Words& words, int part, Floats& values) {
  if (input == DType::bf16) {
    values = reinterpret_cast<Floats>(part == 0 ? words << 16 : words & 0xffff0000U);
  } else if (input == DType::f32) {
    values = reinterpret_cast<Floats>(words & 0xffffe000U);
  } else if (input == DType::i8) {
    values = __builtin_convertvector(reinterpret_cast<Ints>(words << (24 - 8 * part)) >> 24, Floats);
  } else {
    // f16_to_float(), without branches.
    const Words bits = words >> (16 * part);
    const auto magnitude = reinterpret_cast<Ints>(bits & 0x7fffU);
    const Ints normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
    const auto subnormal = reinterpret_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    const Ints small = magnitude < 0x0400;
    const auto wide = reinterpret_cast<Words>((subnormal & small) | (normal & ~small));
    values = reinterpret_cast<Floats>(wide | (bits & 0x8000U) << 16);
  }
}

/// To values[k * rows + row].
[[gnu::always_inline]] inline void widen(DType input, OperandWords operand, float* values) {
  const int parts = 4 / size_of(input);
  for (long word = 0; word < kDepthWords; ++word) {
    for (int part = 0; part < parts; ++part) {
      for (int row = 0; row < operand.rows; row += kLanes, values += kLanes) {
        widen(input, *reinterpret_cast<const Words*>(operand.words + word * operand.rows + row), part,
              *reinterpret_cast<Floats*>(values));
      }
    }
  }
}

/// 32 products of int8 sum to less than 2^24, so their dot product is exact in f32 too.
[[gnu::always_inline]] inline void deliver(const Floats& dot, bool integer, bool accumulate, u32* sums) {
  if (integer) {
    const auto value = reinterpret_cast<Words>(__builtin_convertvector(dot, Ints));
    Words& target = *reinterpret_cast<Words*>(sums);
    target = accumulate ? target + value : value;
  } else {
    Floats& target = *reinterpret_cast<Floats*>(sums);
    target = accumulate ? target + dot : dot;
  }
}

RADDLE_WIDE_CLONES void multiply(DType input, OperandWords a, OperandWords b, bool accumulate, u32* sums,
                                 Scratch& scratch) {
  widen(input, a, scratch.a.data());
  widen(input, b, scratch.b.data());
  const long depth = kMaxDepth / size_of(input);
  for (long column = 0; column < b.rows; column += 4) {
    for (long row = 0; row < a.rows; row += 2L * kLanes) {
      Floats dots[4][2] = {};  // not std::array: a template argument would lose the attributes
      for (long k = 0; k < depth; ++k) {
        const auto* left = reinterpret_cast<const Floats*>(scratch.a.data() + k * a.rows + row);
        const float* right = scratch.b.data() + k * b.rows + column;
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) {
          dots[j][0] += left[0] * right[j];
          dots[j][1] += left[1] * right[j];
        }
      }
#pragma GCC unroll 8
      for (long i = 0; i < 8; ++i) {
        deliver(dots[i / 2][i % 2], input == DType::i8, accumulate,
                sums + (column + i / 2) * a.rows + row + i % 2 * kLanes);
      }
    }
  }
}

}  // namespace

void multiply_tiles(DType input, OperandWords a, OperandWords b, bool accumulate, u32* sums) {
  thread_local const auto scratch = std::make_unique<Scratch>();
  multiply(input, a, b, accumulate, sums, *scratch);
}

}  // namespace raddle::detail::sim
