#include <algorithm>

#include "src/core/convert.hpp"
#include "src/ops/gemm/cpu/tile.hpp"

namespace raddle::detail::cpu {
namespace {

/// `rows` x `depth` elements of A, or of B's transpose.
struct Panel {
  const void* first;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t row_stride;
  std::int64_t depth_stride;
  DType type;
};

Panel panel_of(const void* data, const Matrix& matrix, std::int64_t batch, std::int64_t row, std::int64_t rows,
               std::int64_t k, std::int64_t depth) {
  return {static_cast<const std::byte*>(data) + matrix.byte_offset(batch, row, k),
          rows,
          std::min(depth, matrix.columns - k),
          matrix.row_stride,
          matrix.column_stride,
          matrix.dtype};
}

/// Widens the panel into strips of kWidth rows, each stored K by K. A short last strip is padded with zeros.
template <std::int64_t kWidth, class Stored, class Acc, class Widen>
void pack_as(const Panel& panel, Acc* out, Widen widen) {
  for (std::int64_t top = 0; top < panel.rows; top += kWidth) {
    const std::int64_t rows = std::min(kWidth, panel.rows - top);
    for (std::int64_t k = 0; k < panel.depth; ++k, out += kWidth) {
      const Stored* in = static_cast<const Stored*>(panel.first) + top * panel.row_stride + k * panel.depth_stride;
      for (std::int64_t row = 0; row < rows; ++row) out[row] = widen(read_as<Stored>(in + row * panel.row_stride));
      std::fill(out + rows, out + kWidth, Acc{0});
    }
  }
}

template <std::int64_t kWidth, class Acc>
void pack(const Panel& panel, Acc* out) {
  const auto widen = [](auto value) { return static_cast<Acc>(value); };
  if constexpr (std::is_same_v<Acc, double>) {
    if (panel.type == DType::f64) return pack_as<kWidth, double>(panel, out, widen);
    if (panel.type == DType::f32) return pack_as<kWidth, float>(panel, out, widen);
  }
  pack_as<kWidth, std::int8_t>(panel, out, widen);
}

template <std::int64_t kWidth>
void pack(const Panel& panel, float* out) {
  if (is_fp8(panel.type)) {
    pack_as<kWidth, std::uint8_t>(panel, out, [&](std::uint8_t bits) { return fp8_to_float(panel.type, bits); });
  } else if (panel.type == DType::f16) {
    pack_as<kWidth, std::uint16_t>(panel, out, [](std::uint16_t bits) { return f16_to_float(bits); });
  } else if (panel.type == DType::bf16) {
    pack_as<kWidth, std::uint16_t>(panel, out, [](std::uint16_t bits) { return bf16_to_float(bits); });
  } else {
    pack_as<kWidth, float>(panel, out, [](float value) { return round_to_tf32(value); });
  }
}

/// Adds the product of a strip of A with 64 bytes of a strip of B's columns to a block of sums. Always inlined, so that
/// it takes on its caller's instruction set.
template <class Acc>
[[gnu::always_inline]] inline void multiply_strips(const Acc* a, const Acc* b, std::int64_t depth, Acc* sums,
                                                   std::int64_t ld) {
  constexpr std::int64_t kHalf = 32 / sizeof(Acc);
  typedef Acc Vector __attribute__((vector_size(kHalf * sizeof(Acc)), aligned(sizeof(Acc))));
  Vector left[kMicroRows];
  Vector right[kMicroRows];
#pragma GCC unroll 6
  for (std::int64_t row = 0; row < kMicroRows; ++row) {
    left[row] = *reinterpret_cast<const Vector*>(sums + row * ld);
    right[row] = *reinterpret_cast<const Vector*>(sums + row * ld + kHalf);
  }
  for (std::int64_t k = 0; k < depth; ++k, a += kMicroRows, b += kMicroColumns) {
    const Vector b_left = *reinterpret_cast<const Vector*>(b);
    const Vector b_right = *reinterpret_cast<const Vector*>(b + kHalf);
#pragma GCC unroll 6
    for (std::int64_t row = 0; row < kMicroRows; ++row) {
      left[row] += a[row] * b_left;
      right[row] += a[row] * b_right;
    }
  }
#pragma GCC unroll 6
  for (std::int64_t row = 0; row < kMicroRows; ++row) {
    *reinterpret_cast<Vector*>(sums + row * ld) = left[row];
    *reinterpret_cast<Vector*>(sums + row * ld + kHalf) = right[row];
  }
}

template <class Acc>
[[gnu::always_inline]] inline void multiply_panels(const Tile& tile, std::int64_t depth, Scratch<Acc>& scratch) {
  for (std::int64_t column = 0; column < tile.columns; column += std::int64_t{64 / sizeof(Acc)}) {
    const std::int64_t within = column % kMicroColumns;
    for (std::int64_t row = 0; row < tile.rows; row += kMicroRows) {
      multiply_strips(scratch.a.data() + row * depth, scratch.b.data() + (column - within) * depth + within, depth,
                      scratch.sums.data() + row * scratch.ld + column, scratch.ld);
    }
  }
}

#ifdef __x86_64__
template <class Acc>
[[gnu::target("avx2,fma")]] void multiply_panels_with_avx2(const Tile& tile, std::int64_t depth,
                                                           Scratch<Acc>& scratch) {
  multiply_panels(tile, depth, scratch);
}
#endif

template <class Acc>
void multiply_panels_on_this_cpu(const Tile& tile, std::int64_t depth, Scratch<Acc>& scratch) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return multiply_panels_with_avx2(tile, depth, scratch);
  }
#endif
  multiply_panels(tile, depth, scratch);
}

/// Moves the sums of one block of K to the scaled ones.
void promote(const Problem& problem, const Arguments& arguments, const Tile& tile, std::int64_t block,
             Scratch<float>& scratch) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    for (std::int64_t column = 0; column < tile.columns; ++column) {
      const auto index = static_cast<std::size_t>(row * scratch.ld + column);
      const float scale = scale_at(problem, arguments, tile.batch, tile.row + row, tile.column + column, block);
      scratch.scaled[index] = std::fma(std::exchange(scratch.sums[index], 0.0F), scale, scratch.scaled[index]);
    }
  }
}

}  // namespace

template <class Acc>
void multiply_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Acc>& scratch) {
  std::fill(scratch.sums.begin(), scratch.sums.end(), Acc{0});
  std::fill(scratch.scaled.begin(), scratch.scaled.end(), Acc{0});
  const bool blocks = problem.fp8.scaling == Scaling::block;
  const std::int64_t depth = blocks ? kScaleBlock : kDepth;
  for (std::int64_t k = 0; k < problem.k(); k += depth) {
    const Panel a = panel_of(arguments[Buffer::a].address, problem.a, tile.batch, tile.row, tile.rows, k, depth);
    const Panel b =
        panel_of(arguments[Buffer::b].address, problem.b.transposed(), tile.batch, tile.column, tile.columns, k, depth);
    pack<kMicroRows>(a, scratch.a.data());
    pack<kMicroColumns>(b, scratch.b.data());
    multiply_panels_on_this_cpu(tile, a.depth, scratch);
    if constexpr (std::is_same_v<Acc, float>) {
      if (blocks) promote(problem, arguments, tile, k / depth, scratch);
    }
  }
  if (blocks) std::swap(scratch.sums, scratch.scaled);
}

template void multiply_tile(const Problem&, const Arguments&, const Tile&, Scratch<float>&);
template void multiply_tile(const Problem&, const Arguments&, const Tile&, Scratch<double>&);
template void multiply_tile(const Problem&, const Arguments&, const Tile&, Scratch<std::uint32_t>&);

}  // namespace raddle::detail::cpu
