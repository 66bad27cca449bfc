// For a framework that makes the loss's gradients in its forward pass, and learns their incoming gradient later.
#pragma once

#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle::detail {

/// target[r] = factors[r] * source[r], where a zero on either side gives zero. Both are [R,C], and f16, bf16 or f32.
/// `factors` is [R] and f32. The target may be the source. If all rows then share one factor, which is 1, no row is
/// read.
void scale_gradient(const ConstView& source, const ConstView& factors, const View& target, const Options& options);

}  // namespace raddle::detail
