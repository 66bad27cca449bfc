#include "cli/measure/tolerance.hpp"

namespace raddle::detail::cli {
namespace {

bool is_integer(DType type) { return type == DType::i8 || type == DType::i32; }

using Kind = Distribution::Kind;

/// The least and the greatest value of any operand, before they are rounded to the grain.
std::pair<double, double> range_of(const Workload& workload) {
  const Distribution& from = workload.data.distribution;
  double first = 0;
  double last = 1;
  if (from.kind == Kind::standard || from.kind == Kind::gaussian) {
    first = -kLargestNormal;
    last = kLargestNormal;
  } else if (from.kind == Kind::sequential) {
    const i64 matrix = std::max({workload.m * workload.k, workload.k * workload.n, workload.m * workload.n});
    last = static_cast<double>(matrix + kListAlignment) * static_cast<double>(workload.matrices());
  }
  const auto value = [&](double x) {
    return std::clamp<double>(from.offset + from.spread * x, -kLargestReal, kLargestReal);
  };
  return std::minmax({value(first), value(last)});
}

double largest_magnitude(const Workload& workload) {
  const auto [least, greatest] = range_of(workload);
  return std::max(-least, greatest) + workload.data.distribution.grain / 2;
}

double largest_value(const Workload& workload, const std::optional<Tensor>& tensor) {
  if (!tensor) return 0;
  return is_integer(tensor->type) ? kLargestInteger : largest_magnitude(workload);
}

double mean_of(const Distribution& from) {
  return from.kind == Kind::uniform ? from.offset + from.spread / 2 : from.offset;
}

/// The size of a sum of k products: its deviation, and its mean if that is not 0. No scale is above 1.
double typical_sum(const Workload& workload, double k) {
  const Distribution& from = workload.data.distribution;
  if (from.kind == Kind::identity) return 1;
  if (from.kind == Kind::sequential) return k * std::pow(largest_magnitude(workload), 2);
  const bool uniform = from.kind == Kind::uniform;
  const double mean = std::abs(mean_of(from));
  const double deviation = uniform ? from.spread / std::sqrt(12) : from.spread;
  const double rounding = from.grain / 2;  // moves the mean too, unless that is 0
  return std::sqrt(k) * std::pow(std::hypot(mean, deviation) + rounding, 2) +
         (mean > 0 ? k * std::pow(mean + rounding, 2) : 0);
}

/// Whether an element of D may be far smaller than the terms that make it up.
bool terms_cancel(const Workload& workload) {
  const auto [least, greatest] = range_of(workload);
  return (least < 0 && greatest > 0) || workload.c || workload.bias || workload.activation != Activation::none;
}

/// What the tensor cores' fp8 sums may lose, as a share of the sum. They cut each term towards 0, by up to 2^-13 of the
/// running sum, which starts afresh after each block of K unless accumulation is fast.
double fp8_share(const Workload& workload, double k) {
  constexpr double kCut = 0x1p-13;
  constexpr double kProducts = 32;  // in one instruction, which may cut the running sum as well
  const double run = workload.fp8.sums_whole_k() ? k : std::min<double>(k, kScaleBlock);
  // Terms of both signs make a random walk of the cuts. The 8 covers the worst of billions of elements.
  const double scattered = 8 * std::sqrt(run + kProducts) * kCut;
  const Distribution& from = workload.data.distribution;
  if (from.kind != Kind::sequential && mean_of(from) == 0) return scattered;
  // Terms of one sign may each lose the most. That is a share of what is left of the sum, so it is never all.
  const double piled = (run + std::ceil(run / kProducts)) * kCut;
  return std::max(scattered, piled / (1 + piled));
}

/// The final rounding: half a unit in the last place.
Tolerance output_rounding(DType type) {
  if (type == DType::e4m3) return {0x1p-10, 0x1p-4, largest_finite(type)};
  if (type == DType::e5m2) return {0x1p-17, 0x1p-3, largest_finite(type)};
  if (type == DType::f16) return {0x1p-25, 0x1p-11, 65504};
  if (type == DType::bf16) return {0x1p-126, 0x1p-8, 0x1.fep127};
  if (type == DType::f64) return {0x1p-1022, 0x1p-53, std::numeric_limits<double>::max()};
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
  const bool fp8 = is_fp8(workload.a.type);
  const double saturated = fp8 ? k * largest_finite(workload.a.type) * largest_finite(workload.b.type) : HUGE_VAL;
  const double sum = std::abs(workload.alpha) * std::min(typical_sum(workload, k), saturated);
  // Tensor cores truncate, so errors pile up rather than cancel: up to a unit in the last place of the running sum for
  // every 8 products. A running sum averages far less than 4 typical ones. The 32 covers short sums of large terms.
  const bool f64 = workload.d.type == DType::f64;
  const double ulp = f64 ? 0x1p-52 : 0x1p-23;
  double share = exact_sums ? 0 : (k / 8 + 32) * ulp * 4;
  // raddle's f32 rounds its running sum to nearest, and at most once in 32 products.
  const bool promoted =
      workload.a.type == DType::f32 && !workload.tf32 && !workload.packing && rounding == Rounding::once;
  if (promoted) share = (k / 64 + 64) * ulp;
  if (fp8) share += fp8_share(workload, k);
  if (rounding == Rounding::partial_sums) share += 32 * output.relative;
  const bool cancels = terms_cancel(workload);
  double error = cancels ? share * sum : 0;  // before the activation and the final rounding
  // The epilogue's terms may cancel, which leaves their own rounding errors.
  error += 4 * ulp *
           (std::abs(workload.beta) * largest_value(workload, workload.c) + largest_value(workload, workload.bias));
  double relative = 4 * ulp + (cancels ? 0 : share);
  if (workload.activation == Activation::gelu || workload.activation == Activation::silu) {
    constexpr double kSteepestSlope = 1.13;
    const double approximation = 32 * ulp;  // of the exponential and the reciprocal, with room to spare
    error = kSteepestSlope * error + approximation;
    relative += approximation;
  }
  error *= std::abs(workload.fp8.output_scale);
  return {output.absolute + (1 + output.relative) * error, output.relative + relative, output.limit};
}

Tolerance amax_tolerance(Workload workload, i64 depth) {
  if (workload.d.type != DType::f64) workload.d.type = DType::f32;
  workload.fp8.output_scale = 1;
  return tolerance_for(workload, depth, Rounding::once);
}

Tolerance product_tolerance(Workload workload, i64 depth) {
  workload.c = workload.bias = std::nullopt;
  workload.activation = Activation::none;
  return amax_tolerance(std::move(workload), depth);
}

Tolerance layer_tolerance(const Workload& layer, const View& result) {
  // Both sides round what passes between their GEMMs, though not always at the same places.
  double relative = std::max(4 * output_rounding(layer.a.type).relative, 0x1p-13);
  const bool has_e5m2 = layer.trains && layer.fp8.recipe == Recipe::tensor;
  if (layer.fp8.recipe) relative = 2 * output_rounding(has_e5m2 ? DType::e5m2 : DType::e4m3).relative;
  // The elements of a short result may all be small by chance. But no terms cancel in a loss.
  const auto count = static_cast<double>(std::clamp<i64>(element_count(result), 1, kLayerStretch));
  relative *= result.rank == 0 ? 0.25 : std::sqrt(kLayerStretch / count);
  return {2 * output_rounding(result.dtype).absolute, relative};
}

}  // namespace raddle::detail::cli
