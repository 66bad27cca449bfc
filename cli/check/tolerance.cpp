#include "cli/check/tolerance.hpp"

#include <cmath>
#include <limits>

namespace raddle::detail::cli {
namespace {

constexpr double kF32Ulp = 0x1p-23;

bool is_integer(DType type) { return type == DType::i8 || type == DType::i32; }

double largest_value(const std::optional<Tensor>& tensor) {
  if (!tensor) return 0;
  return is_integer(tensor->type) ? kLargestInteger : kLargestNormal;
}

/// The final rounding: half a unit in the last place.
Tolerance output_rounding(DType type) {
  if (type == DType::f16) return {0x1p-25, 0x1p-11, 65504};
  if (type == DType::bf16) return {0x1p-126, 0x1p-8, 0x1.fep127};
  if (type == DType::f32) return {0x1p-126, 0x1p-24, std::numeric_limits<float>::max()};
  return {0.5 + 0x1p-16, 0, std::numeric_limits<int>::max()};
}

}  // namespace

Tolerance tolerance_for(const Workload& workload, i64 depth, Rounding rounding) {
  const Tolerance output = output_rounding(workload.d.type);
  const bool exact_sums = is_integer(workload.a.type);
  const bool bare = workload.alpha == 1 && !workload.c && !workload.bias && workload.activation == Activation::none;
  if (exact_sums && bare) return output;

  const auto k = static_cast<double>(depth);
  const double alpha = std::abs(workload.alpha);
  const double deviation = alpha * std::sqrt(k);  // of a sum of k products of standard normal values
  double error = 0;                               // before the activation and the final rounding
  // Tensor cores truncate, so errors pile up rather than cancel: up to a unit in the last place of the running sum for
  // every 8 products. A running sum averages far less than 4 deviations. The 32 covers short sums of large terms.
  if (!exact_sums) error += (k / 8 + 32) * kF32Ulp * 4 * deviation;
  if (rounding == Rounding::partial_sums) error += 32 * output.relative * deviation;
  // The epilogue's terms may cancel, which leaves their own rounding errors.
  error += 4 * kF32Ulp * (std::abs(workload.beta) * largest_value(workload.c) + largest_value(workload.bias));
  double relative = 4 * kF32Ulp;
  if (workload.activation == Activation::gelu || workload.activation == Activation::silu) {
    constexpr double kSteepestSlope = 1.13;
    constexpr double kApproximation = 0x1p-18;  // of the hardware's exponential and reciprocal, with room to spare
    error = kSteepestSlope * error + kApproximation;
    relative += kApproximation;
  }
  return {output.absolute + (1 + output.relative) * error, output.relative + relative, output.limit};
}

}  // namespace raddle::detail::cli
