// A random packed weight, its parts, and the values that it stands for.
#pragma once

#include <optional>

#include "raddle/packed.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/tensor.hpp"

namespace raddle::test {

class RandomWeight {
 public:
  /// Its elements are up to about `size`. The parts have odd strides.
  RandomWeight(Device device, const PackedLayout& given, double size = 1, unsigned seed = 1);

  /// By the formula, in double precision. With `rounded_to`, as a GEMM of that type takes it: rounded before the global
  /// scale.
  [[nodiscard]] double value(Index index, std::optional<DType> rounded_to = {}) const;

  /// Of this weight's tensors.
  [[nodiscard]] WeightParts parts() const;
  [[nodiscard]] bool has_intact_guards() const;

  PackedLayout layout;
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  Tensor global_scale;
  Tensor order;
  Memory memory;
  PackedWeight packed;

 private:
  std::vector<std::int64_t> group_of_column_;
};

}  // namespace raddle::test
