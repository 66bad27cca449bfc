// What the kernels of the cross-entropy loss share.
#pragma once

#include "kernels/lib/strided.cuh"

namespace raddle::detail {

/// In place of a token's target, once the targets are read.
inline constexpr int kIgnoredTarget = -1;
inline constexpr int kInvalidTarget = -2;

/// The lowest finite f32. It is the reference of an empty sum of exponentials, since -inf minus -inf is NaN.
inline constexpr float kLowestLogit = -0x1.fffffep127F;

struct LogitSettings {
  float scale = 1;
  float cap = 0;  // 0 for none

  friend constexpr bool operator==(const LogitSettings&, const LogitSettings&) = default;
};

/// A logit, after the scale and the cap.
struct alignas(8) Logit {
  float value = 0;
  float slope = 1;  // the cap's derivative
};

/// The sum of exp(z - reference) over some logits z.
struct alignas(8) ExponentialSum {
  float reference = kLowestLogit;
  float sum = 0;
};

/// For each class, the span of the tokens whose deferred entries belong to it. It starts as zeros, and grows by atomic
/// maxima.
struct alignas(8) TokenSpan {
  u32 inverted_first = 0;
  u32 end = 0;
};

}  // namespace raddle::detail
