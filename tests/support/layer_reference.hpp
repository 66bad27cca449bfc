// An experts layer in double precision, token by token, with slopes by differences.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <span>
#include <vector>

#include "raddle/moe.hpp"
#include "tests/support/tensor.hpp"

namespace raddle::test {

struct LayerInputs {
  const Tensor& x;
  const Tensor& ids;
  const Tensor& weights;
  const Tensor& gate_up;
  const Tensor& down;
  const Tensor* gate_up_bias;  // both may be null
  const Tensor* down_bias;
  const Tensor& out_gradient;
  const Experts& experts;
};

/// The output, and then the gradients in the order of ExpertGradients. Each is packed row-major.
std::array<std::vector<double>, 7> layer_reference(const LayerInputs& inputs);

/// Up to `size`. The first product of such values is exact before it is rounded.
void fill_with_few_bits(Tensor& tensor, double size, std::mt19937& random);

/// Whether only the result was written, with `values`. `tolerance` is a share of each matrix's root mean square, or of
/// an element that is larger.
testing::AssertionResult is_near(const Tensor& result, std::span<const double> values, double tolerance);

}  // namespace raddle::test
