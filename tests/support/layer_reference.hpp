// An experts layer in double precision, token by token, with slopes by differences.
#pragma once

#include <array>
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

}  // namespace raddle::test
