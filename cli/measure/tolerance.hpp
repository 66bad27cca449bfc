// How far rounding can move a right answer.
#pragma once

#include "cli/check/reference.cuh"
#include "cli/workload/views.hpp"

namespace raddle::detail::cli {

/// From 1/2 to 1: the tolerance counts on there being none larger.
inline constexpr Distribution kScaleValues{Distribution::Kind::uniform, 0.5F, 0.5F};

/// Where an implementation may round.
enum class Rounding : unsigned char {
  once,          // sums stay f32, f64 or int32 until the end, as raddle promises
  partial_sums,  // a split K may be added up in D's type, as cuBLASLt does
};

/// For the workload's data, in sums of `depth` products.
Tolerance tolerance_for(const Workload& workload, i64 depth, Rounding rounding);

/// Likewise for the amax, which is taken before D is scaled and rounded.
Tolerance amax_tolerance(Workload workload, i64 depth);

/// Likewise for alpha times a sum, in f32 or f64.
Tolerance product_tolerance(Workload workload, i64 depth);

/// A layer's result is compared in stretches of this many elements, by their root mean square.
inline constexpr i64 kLayerStretch = 128;

/// For such a stretch, beside the same layer on the cpu back end.
Tolerance layer_tolerance(const Workload& layer, const View& result);

}  // namespace raddle::detail::cli
