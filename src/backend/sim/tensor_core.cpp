#include "src/backend/sim/tensor_core.hpp"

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
    Words bits = words >> (16 * part);
    if (is_fp8(input)) bits = (words >> (8 * part) & 0xffU) << 8;
    if (input == DType::e4m3) {
      const auto is_nan = reinterpret_cast<Words>((bits & 0x7f00U) == 0x7f00U);
      bits = (bits & 0x8000U) | (bits & 0x7f00U) >> 1 | (is_nan & 0x7fffU);
    }
    const auto magnitude = reinterpret_cast<Ints>(bits & 0x7fffU);
    const Ints normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
    const auto subnormal = reinterpret_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    const Ints small = magnitude < 0x0400;
    const auto wide = reinterpret_cast<Words>((subnormal & small) | (normal & ~small));
    values = reinterpret_cast<Floats>(wide | (bits & 0x8000U) << 16);
    if (input == DType::e4m3) values *= 256;
  }
}

/// To values[k * rows + row].
[[gnu::always_inline]] inline void widen(OperandWords operand, float* values) {
  const DType input = operand.type;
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
[[gnu::always_inline]] inline void deliver(const Floats& dot, bool integer, bool accumulate, u32* acc) {
  if (integer) {
    const auto value = reinterpret_cast<Words>(__builtin_convertvector(dot, Ints));
    Words& target = *reinterpret_cast<Words*>(acc);
    target = accumulate ? target + value : value;
  } else {
    Floats& target = *reinterpret_cast<Floats*>(acc);
    target = accumulate ? target + dot : dot;
  }
}

/// Of one column and kLanes rows. `left` and `right` are at K's start, and `sum` holds what is added to.
[[gnu::always_inline]] inline void add_fp8(const float* left, long rows, const float* right, long columns,
                                           Floats& sum) {
  Floats terms[kMaxDepth + 1];
  terms[kMaxDepth] = sum;
  for (long k = 0; k < kMaxDepth; ++k)
    terms[k] = *reinterpret_cast<const Floats*>(left + k * rows) * right[k * columns];
  Ints top = Ints{} + (64 << 23);  // the largest exponent; no product is this small
  Floats plain{};
  for (const Floats& term : terms) {
    const Ints exponent = reinterpret_cast<Ints>(term) & 0x7f800000;
    top = exponent > top ? exponent : top;
    plain += term;
  }
  const Ints finite = top != 0x7f800000;
  const auto unit = reinterpret_cast<Floats>(top - (13 << 23));
  const Floats per_unit = 1 / unit;
  Ints units{};
  for (const Floats& term : terms) units += __builtin_convertvector(finite ? term * per_unit : 0, Ints);
  sum = finite ? __builtin_convertvector(units, Floats) * unit : plain;
}

RADDLE_WIDE_CLONES void multiply(OperandWords a, OperandWords b, bool accumulate, u32* acc, Scratch& scratch) {
  const DType input = a.type;
  widen(a, scratch.a.data());
  widen(b, scratch.b.data());
  if (is_fp8(input)) {
    for (long column = 0; column < b.rows; ++column) {
      for (long row = 0; row < a.rows; row += kLanes) {
        Floats& sum = *reinterpret_cast<Floats*>(acc + column * a.rows + row);
        if (!accumulate) sum = Floats{};
        add_fp8(scratch.a.data() + row, a.rows, scratch.b.data() + column, b.rows, sum);
      }
    }
    return;
  }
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
                acc + (column + i / 2) * a.rows + row + i % 2 * kLanes);
      }
    }
  }
}

}  // namespace

void multiply_tiles(OperandWords a, OperandWords b, bool accumulate, u32* acc) {
  thread_local const auto scratch = std::make_unique<Scratch>();
  multiply(a, b, accumulate, acc, *scratch);
}

}  // namespace raddle::detail::sim
