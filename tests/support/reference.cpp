#include "tests/support/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/core/convert.hpp"

namespace raddle::test {
namespace {

std::vector<double> dense_copy(const Tensor& tensor, std::int64_t batch, bool tf32) {
  std::vector<double> values;
  for (std::int64_t row = 0; row < tensor.extents().row; ++row) {
    for (std::int64_t column = 0; column < tensor.extents().column; ++column) {
      const double value = tensor.get({batch, row, column});
      values.push_back(tf32 ? detail::round_to_tf32(static_cast<float>(value)) : value);
    }
  }
  return values;
}

std::vector<double> product(const std::vector<double>& a, const std::vector<double>& b, std::size_t m, std::size_t n,
                            std::size_t k) {
  std::vector<double> sums(m * n);
  for (std::size_t row = 0; row < m; ++row) {
    for (std::size_t inner = 0; inner < k; ++inner) {
      const double factor = a[row * k + inner];
      for (std::size_t column = 0; column < n; ++column) sums[row * n + column] += factor * b[inner * n + column];
    }
  }
  return sums;
}

}  // namespace

Sums reference_sums(const Tensor& a, const Tensor& b, std::int64_t batch, bool tf32, bool with_magnitudes,
                    const std::optional<ScaleTensors>& scales) {
  const auto m = static_cast<std::size_t>(a.extents().row);
  const auto n = static_cast<std::size_t>(b.extents().column);
  const auto k = static_cast<std::size_t>(a.extents().column);
  std::vector<double> left = dense_copy(a, batch, tf32);
  std::vector<double> right = dense_copy(b, batch, tf32);
  for (std::int64_t inner = 0; scales && inner < a.extents().column; ++inner) {
    const auto place = static_cast<std::size_t>(inner);
    for (std::size_t row = 0; row < m; ++row)
      left[row * k + place] *= scales->of_a({batch, static_cast<std::int64_t>(row), inner});
    for (std::size_t column = 0; column < n; ++column) {
      right[place * n + column] *= scales->of_b({batch, inner, static_cast<std::int64_t>(column)});
    }
  }
  Sums sums{product(left, right, m, n, k), {}};
  if (with_magnitudes) {
    for (double& value : left) value = std::abs(value);
    for (double& value : right) value = std::abs(value);
    sums.magnitudes = product(left, right, m, n, k);
  }
  return sums;
}

double reference_activation(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu) return x == -INFINITY ? 0 : x * (1 + std::erf(x / std::sqrt(2.0))) / 2;
  if (activation == Activation::silu) return x * (1 + std::tanh(x / 2)) / 2;
  return x;
}

double rounded(DType type, double value) {
  std::array<std::byte, 8> element{};
  detail::store_element(type, element.data(), value);
  return detail::load_element(type, element.data());
}

double rounding_error(DType type, double magnitude) {
  if (type == DType::f16) return std::max(magnitude * 0x1p-11, 0x1p-25);
  if (type == DType::f64) return magnitude * 0x1p-53;
  return magnitude * (type == DType::bf16 ? 0x1p-8 : 0x1p-24);
}

}  // namespace raddle::test
