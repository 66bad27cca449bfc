// The scales of a test's fp8 operands: random powers of two, so that sums of integers stay exact.
#pragma once

#include "raddle/gemm.hpp"
#include "tests/support/tensor.hpp"

namespace raddle::test {

struct ScaleCase {
  Recipe recipe = Recipe::tensor;
  Storage a{};  // the types are ignored
  Storage b{};
};

class ScaleTensors {
 public:
  /// `a` and `b` are the operands' extents.
  ScaleTensors(Device device, const ScaleCase& spec, Index a_extents, Index b_extents);

  [[nodiscard]] Scales views() const { return {recipe_, a.view(), b.view()}; }
  void upload();

  /// The scale of an element.
  [[nodiscard]] double of_a(Index at) const { return a.get({at.batch, at.row, at.column / 128}); }
  [[nodiscard]] double of_b(Index at) const {
    return b.get({at.batch, at.row / 128, recipe_ == Recipe::block ? at.column / 128 : at.column});
  }

  Tensor a;
  Tensor b;

 private:
  Recipe recipe_;
};

}  // namespace raddle::test
