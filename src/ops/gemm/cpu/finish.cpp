#include <cmath>
#include <cstdlib>
#include <numbers>

#include "src/core/convert.hpp"
#include "src/ops/gemm/cpu/tile.hpp"

namespace raddle::detail::cpu {
namespace {

float signed_value(float sum) { return sum; }
double signed_value(double sum) { return sum; }
std::int32_t signed_value(std::uint32_t sum) { return static_cast<std::int32_t>(sum); }

template <class Real>
Real activate(Activation activation, Real x) {
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      if (std::isinf(x)) return x < 0 ? 0 : x;
      return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Real>);  // 1 + erf would cancel for negative x
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::none:
      break;
  }
  return x;
}

/// `Coefficient` is the type of alpha and beta.
template <class Real, class Coefficient, class Acc>
void finish_in(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Acc>& scratch) {
  const Scaling scaling = problem.fp8.scaling;
  Real alpha = arguments.value_of<Coefficient>(Buffer::alpha);
  if (scaling == Scaling::tensor) alpha *= scale_at(problem, arguments, 0, 0, 0, 0);
  const Real output_scale = arguments.value_of(Buffer::output_scale);
  const Real beta = arguments.value_of<Coefficient>(Buffer::beta);
  const auto finish = [&](std::int64_t row, std::int64_t column) {
    const auto offset = [&](const Matrix& matrix) {
      return matrix.byte_offset(tile.batch, tile.row + row, tile.column + column);
    };
    const auto load = [&](const void* data, const Matrix& matrix) {
      return static_cast<Real>(load_element(matrix.dtype, static_cast<const std::byte*>(data) + offset(matrix)));
    };
    const Acc sum = scratch.sums[static_cast<std::size_t>(row * scratch.ld + column)];
    Real value = alpha * static_cast<Real>(signed_value(sum));
    if (scaling == Scaling::row)
      value *= scale_at(problem, arguments, tile.batch, tile.row + row, tile.column + column, 0);
    if (beta != 0) value = std::fma(beta, load(arguments[Buffer::c].address, *problem.c), value);
    if (problem.bias)
      value += load(arguments[Buffer::bias].address, *problem.bias);  // its stride of 0 spreads it over the other axis
    value = activate(problem.activation, value);
    scratch.amax = std::max(scratch.amax, std::bit_cast<std::uint32_t>(static_cast<float>(value)) & 0x7fffffffU);
    // Rounding to fp8 saturates, which would hide an infinity.
    if (is_fp8(problem.d.dtype) && !(std::isfinite(value) && std::isfinite(output_scale))) value = NAN;
    store_element(problem.d.dtype, arguments.target_of(Buffer::d) + offset(problem.d), value * output_scale);
  };

  const bool by_rows = std::abs(problem.d.column_stride) <= std::abs(problem.d.row_stride);
  for (std::int64_t outer = 0; outer < (by_rows ? tile.rows : tile.columns); ++outer) {
    for (std::int64_t inner = 0; inner < (by_rows ? tile.columns : tile.rows); ++inner) {
      finish(by_rows ? outer : inner, by_rows ? inner : outer);
    }
  }
}

}  // namespace

template <class Acc>
void finish_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Acc>& scratch) {
  if constexpr (std::is_same_v<Acc, double>) {
    if (problem.d.dtype == DType::f64) return finish_in<double, double>(problem, arguments, tile, scratch);
  }
  if (problem.d.dtype == DType::i32) return finish_in<double, float>(problem, arguments, tile, scratch);
  finish_in<float, float>(problem, arguments, tile, scratch);
}

template void finish_tile(const Problem&, const Arguments&, const Tile&, Scratch<float>&);
template void finish_tile(const Problem&, const Arguments&, const Tile&, Scratch<double>&);
template void finish_tile(const Problem&, const Arguments&, const Tile&, Scratch<std::uint32_t>&);

}  // namespace raddle::detail::cpu
