// A gated activation and its derivative, on eight features of one row. Both start from the rounded gate and
// up projection, so the backward pass sees just what the forward pass did.
#pragma once

#include "kernels/lib/epilogue/activation.cuh"
#include "kernels/lib/epilogue/params.cuh"
#include "kernels/lib/tile/scaling.cuh"

namespace raddle::detail {

/// The activation, and its slopes.
struct Gated {
  float value;
  float by_gate;
  float by_up;
};

/// Each kind is g S(g) u, for some S.
template <Gate Kind>
RADDLE_DEVICE Gated gated(float g, float u, const GateParams& params) {
  bool gate_moves = true;
  bool up_moves = true;
  if constexpr (Kind == Gate::clamped_swiglu || Kind == Gate::limited_swiglu) {
    gate_moves = g <= params.limit;
    up_moves = u <= params.limit && u >= -params.limit;
    g = min(g, params.limit);
    u = min(max(u, -params.limit), params.limit);
  }
  if constexpr (Kind == Gate::clamped_swiglu) u += 1;
  float share = 0;
  float slope = 0;
  if constexpr (Kind == Gate::geglu) {
    share = normal_share(g);
    slope = 0.39894228F * bell(g);
  } else {
    constexpr float kLinear = 1.59576912F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const float rate = Kind == Gate::clamped_swiglu ? params.alpha
                       : Kind == Gate::geglu_tanh   ? kLinear + kCubic * g * g
                                                    : 1;
    share = sigmoid(arch::multiply(rate, g));
    slope = share * (1 - share) * (Kind == Gate::geglu_tanh ? kLinear + 3 * kCubic * g * g : rate);
  }
  const float opened = arch::multiply(g, share);
  return {arch::multiply(opened, u), gate_moves ? (share + g * slope) * u : 0, up_moves ? opened : 0};
}

/// `Whole` promises that the width is a multiple of 8 and that all rows are aligned. Without `Routed`, no row has a
/// weight.
template <DType Type, Gate Kind, bool Interleaved, bool Whole, bool Routed = true>
class Gating {
 public:
  using Values = Vector8<Type>;

  /// The gates and up projections of eight features, as they lie in memory.
  struct Pairs {
    Values first;
    Values second;

    [[nodiscard]] RADDLE_DEVICE float at(int feature, int up) const {
      const int index = Interleaved ? 2 * feature + up : up * kVectorWidth + feature;
      return index < kVectorWidth ? first[index] : second[index - kVectorWidth];
    }
  };

  struct Derivative {
    Pairs gradient;
    Values hidden;  // the activation, times the row's weight
  };

  /// A thread whose row does not `exist` goes through the motions, and touches nothing.
  RADDLE_DEVICE Gating(const GateParams& params, u32 row, u32 feature, bool exists)
      : params_(params),
        place_{row, feature},
        count_(exists ? min(count_from(feature, params.width), kVectorWidth) : 0) {}

  template <class Void>
  [[nodiscard]] RADDLE_DEVICE Pairs load_pairs(const Strided<Void>& matrix) const {
    return {Values::template load<Whole>(matrix, place_of(0), count_of(0)),
            Values::template load<Whole>(matrix, place_of(1), count_of(1))};
  }
  [[nodiscard]] RADDLE_DEVICE Values load_input() const {
    return Values::template load<Whole>(params_.input, place_, count_);
  }

  [[nodiscard]] RADDLE_DEVICE float load_weight() const {
    return Routed && count_ > 0 && params_.weights != nullptr ? arch::load_global(params_.weights + place_.row) : 1;
  }

  RADDLE_DEVICE void store_pairs(const Strided<void>& matrix, const Pairs& pairs) const {
    pairs.first.template store<Whole>(matrix, place_of(0), count_of(0));
    pairs.second.template store<Whole>(matrix, place_of(1), count_of(1));
  }

  RADDLE_DEVICE void forward(const Pairs& pairs) const {
    activated(pairs).template store<Whole>(params_.hidden, place_, count_);
  }

  /// The whole warp calls this.
  RADDLE_DEVICE void forward_quantized(const Pairs& pairs) const {
    QuantizedVector(activated(pairs)).store(params_.hidden, params_.hidden_scales, place_, count_);
  }

  RADDLE_DEVICE void backward(const Pairs& pairs, const Values& unweighted, float weight) const {
    const Derivative result = derive(pairs, unweighted, weight);
    store_pairs(params_.gradient, result.gradient);
    result.hidden.template store<Whole>(params_.hidden, place_, count_);
  }

  /// Stores only the dots. `unweighted` is the activation's gradient but for the row's weight. The whole warp calls
  /// this, and each eight lanes have one block of features.
  [[nodiscard]] RADDLE_DEVICE Derivative derive(const Pairs& pairs, const Values& unweighted, float weight) const {
    Gated results[kVectorWidth];
    float dot = 0;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      results[i] = at(pairs, i);
      if (i < count_) dot = arch::multiply_add(unweighted[i], results[i].value, dot);
    }
    const auto slope = [&](int index) {
      const int feature = Interleaved ? index / 2 : index % kVectorWidth;
      const bool up = Interleaved ? index % 2 != 0 : index >= kVectorWidth;
      return weight * unweighted[feature] * (up ? results[feature].by_up : results[feature].by_gate);
    };
    if constexpr (Routed) dot = sum_of_lanes<kFeatureBlock / kVectorWidth>(dot);
    if (Routed && count_ > 0 && place_.column % kFeatureBlock == 0 && params_.dots != nullptr) {
      const i64 blocks = ceil_div<u32>(params_.width, kFeatureBlock);
      arch::store_global(params_.dots + (place_.row * blocks + place_.column / kFeatureBlock), dot);
    }
    return {{Values::rounded(slope), Values::rounded([&](int i) { return slope(kVectorWidth + i); })},
            Values::rounded([&](int i) { return weight * results[i].value; })};
  }

 private:
  [[nodiscard]] RADDLE_DEVICE Values activated(const Pairs& pairs) const {
    return Values::rounded([&](int i) { return at(pairs, i).value; });
  }
  [[nodiscard]] RADDLE_DEVICE Gated at(const Pairs& pairs, int i) const {
    return gated<Kind>(pairs.at(i, 0), pairs.at(i, 1), params_);
  }
  [[nodiscard]] RADDLE_DEVICE TileOrigin place_of(u32 half) const {
    return {place_.row, Interleaved ? 2 * place_.column + half * kVectorWidth : place_.column + half * params_.width};
  }
  [[nodiscard]] RADDLE_DEVICE int count_of(int half) const {
    return Interleaved ? 2 * count_ - half * kVectorWidth : count_;
  }

  const GateParams& params_;
  TileOrigin place_;
  int count_;
};

}  // namespace raddle::detail
