// The answer in double precision, and how far from it a right result may be.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/scales.hpp"

namespace raddle::test {

/// One matrix of the batch's product, row-major.
struct Sums {
  std::vector<double> values;
  std::vector<double> magnitudes;  // the sums of |a b|, if they were asked for
};

Sums reference_sums(const Tensor& a, const Tensor& b, std::int64_t batch, bool tf32, bool with_magnitudes,
                    const std::optional<ScaleTensors>& scales = {});

double reference_activation(Activation activation, double x);

/// `value` as an element of this type holds it.
double rounded(DType type, double value);

/// The most that rounding to a floating-point type moves a number of this size.
double rounding_error(DType type, double magnitude);

}  // namespace raddle::test
