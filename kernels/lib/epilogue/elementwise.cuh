// From accumulators to elements of D: activation(alpha * sum + beta * C + bias), rounded once. Every kernel ends here.
// The scales of fp8 operands join alpha, unless they vary along K. A user's expression comes last, and an fp8 D has a
// scale of its own.
#pragma once

#include "kernels/lib/epilogue/activation.cuh"
#include "kernels/lib/epilogue/inputs.cuh"

namespace raddle::detail {

/// The source of a kernel with a user's expression defines it.
template <u64 Number>
RADDLE_DEVICE float user_expression(float acc, const float* extras);

struct Unstaged {};

template <const ElementwiseConfig& Config>
class ElementwiseEpilogue {
 public:
  using Element = Bits<size_of(Config.d_type)>;
  using Pair = Vector<Element, 2>;
  using PairOfPairs = Vector<Pair, 2>;
  /// A lane's four elements of a fragment, in 32-bit words.
  static constexpr int kWords = size_of(Config.d_type);
  using Packed = Vector<u32, kWords>;

  /// The type of alpha and beta.
  using Coefficient = Conditional<Config.d_type == DType::f64, double, float>;
  /// Sums times alpha. For an int32 D they are left as they are, and finish() multiplies them in double.
  using Scaled = AccFragment<Conditional<Config.d_type == DType::i32, AccType<Config.total_type>, Coefficient>>;

  /// Reads alpha and beta, so it comes after wait_for_prior_grid().
  RADDLE_DEVICE explicit ElementwiseEpilogue(const EpilogueParams& params)
      : params_(params),
        alpha_(Config.gated() ? 1 : read(params.coefficients<Coefficient>().alpha)),
        beta_(Config.has_c ? read(params.coefficients<Coefficient>().beta) : 0),
        output_scale_(is_fp8(Config.d_type) ? finite_or_nan(read(params.output_scale)) : 1.0F) {
    if constexpr (Config.scaling == Scaling::tensor) {
      const float scale = arch::multiply(load_first(params.a_scales), load_first(params.b_scales));
      alpha_ = arch::multiply(alpha_, scale);
    }
  }

  /// With a beta of 0, C is never read: it may hold NaN.
  [[nodiscard]] RADDLE_DEVICE bool reads_c() const { return beta_ != 0; }

  /// The whole warp calls this, after its last fragment.
  RADDLE_DEVICE void close() const {
    if constexpr (Config.amax) {
      const u32 amax = largest_among_lanes(amax_);
      if (arch::thread_index() % kWarpSize == 0 && amax != 0) arch::atomic_max(params_.amax, amax);
    }
  }

  [[nodiscard]] RADDLE_DEVICE Scaled scale(AccFragment<AccType<Config.total_type>> acc) const {
    if constexpr (Config.d_type == DType::i32) {
      return acc;
    } else {
      const auto scaled = [&](int i) { return arch::multiply(alpha_, static_cast<Coefficient>(acc[i])); };
      return {scaled(0), scaled(1), scaled(2), scaled(3)};
    }
  }

  /// The whole warp calls this. What lies past the edge of D comes out as garbage. `staged` is the lane's elements of
  /// the config's staged matrix, if the caller has read them.
  template <class Staged = Unstaged>
  [[nodiscard]] RADDLE_DEVICE Packed finish(Scaled acc, RowPlace fragment, int lane, Staged staged = {}) const {
    if constexpr (Config.scaling == Scaling::row) apply_row_scales(acc, fragment, lane);
    AccFragment<Real> values = combine(acc, fragment, lane, staged);
    if constexpr (Config.expression != 0) apply_expression(values, fragment, lane, staged);
    if constexpr (Config.amax) {
      RADDLE_UNROLL
      for (int i = 0; i < 4; i += 2) {
        const TileOrigin place = frag_place(fragment.whole(), lane, i);
        raise_amax(values[i], place);
        raise_amax(values[i + 1], place.moved(0, 1));
      }
    }
    const auto& [a, b, c, d] = values.values;
    if constexpr (kWords == 1) {
      return {pack_scaled(a, b) | pack_scaled(c, d) << 16};
    } else if constexpr (kWords == 2) {
      return {arch::pack_pair<Config.d_type>(a, b), arch::pack_pair<Config.d_type>(c, d)};
    } else if constexpr (kWords == 8) {
      return bit_cast<Packed>(values);
    } else {
      return {to_word(a), to_word(b), to_word(c), to_word(d)};
    }
  }

  /// Finishes a fragment and stores it. The whole warp calls this.
  RADDLE_DEVICE void store(AccFragment<AccType<Config.total_type>> acc, TileOrigin fragment, int lane) const {
    store_finished(finish(scale(acc), {fragment}, lane), fragment, lane);
  }

  /// Straight from the registers, within D's edges.
  RADDLE_DEVICE void store_finished(Packed packed, TileOrigin fragment, int lane) const {
    const auto pairs = bit_cast<PairOfPairs>(packed);
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const TileOrigin left = frag_place(fragment, lane, 2 * half);
      const TileOrigin right = left.moved(0, 1);
      Element* const target = element_at<Element>(params_.d, left);
      if (Config.d_aligned && !Config.d_column_major && inside(right)) {
        arch::store_global(reinterpret_cast<Pair*>(target), pairs[half]);
      } else {
        if (inside(left)) arch::store_global(target, pairs[half][0]);
        if (inside(right)) arch::store_global(target + params_.d.column_stride, pairs[half][1]);
      }
    }
  }

 private:
  /// A double holds every sum of int8 products, so an int32 result is exact for whole alpha and beta.
  using Real = Conditional<Config.d_type == DType::i32, double, Coefficient>;

  template <class T>
  static RADDLE_DEVICE T read(BasicScalarParam<T> scalar) {
    return scalar.address != nullptr ? arch::load_global(scalar.address) : scalar.value;
  }

  static RADDLE_DEVICE u32 to_word(float value) { return __builtin_bit_cast(u32, value); }
  static RADDLE_DEVICE u32 to_word(double value) { return static_cast<u32>(arch::round_to_int(value)); }

  static RADDLE_DEVICE float finite_or_nan(float value) { return arch::multiply_add(value, 0.0F, value); }

  /// Rounding to fp8 saturates, so an infinity is first made NaN. What only the scale takes out of range saturates.
  [[nodiscard]] RADDLE_DEVICE u32 pack_scaled(float left, float right) const {
    return arch::pack_pair<Config.d_type>(arch::multiply(finite_or_nan(left), output_scale_),
                                          arch::multiply(finite_or_nan(right), output_scale_));
  }

  [[nodiscard]] RADDLE_DEVICE EpilogueInputs<Config> inputs() const { return EpilogueInputs<Config>(params_); }
  [[nodiscard]] RADDLE_DEVICE bool inside(TileOrigin place) const { return inputs().inside(place); }

  static RADDLE_DEVICE bool is_outside_groups(RowPlace fragment) {
    return Config.grouped == Grouped::m_grouped && !Config.gated() && fragment.corner.batch == kNoGroup;
  }

  /// C, or an extra, by its number.
  template <int Number, DType Type, bool Aligned>
  [[nodiscard]] RADDLE_DEVICE auto load_matrix(RowPlace fragment, int lane, Unstaged /*staged*/) const {
    if constexpr (Number != kResidualC && Config.grouped == Grouped::m_grouped)
      fragment.corner.batch = max(fragment.corner.batch, 0);
    return inputs().template matrix<Type, Aligned>(params_.residual(Number), fragment, lane,
                                                   Number != kResidualC || reads_c());
  }
  template <int Number, DType Type, bool Aligned>
  [[nodiscard]] RADDLE_DEVICE auto load_matrix(RowPlace fragment, int lane, Packed staged) const {
    if constexpr (Number == Config.staged) {
      const auto& [upper, lower] = staged.values;
      return AccFragment<float>{widen<Type>(static_cast<u16>(upper)), widen_high<Type>(upper),
                                widen<Type>(static_cast<u16>(lower)), widen_high<Type>(lower)};
    } else {
      return load_matrix<Number, Type, Aligned>(fragment, lane, Unstaged{});
    }
  }

  template <DType Type, bool PerRow>
  [[nodiscard]] RADDLE_DEVICE auto load_vector(const Strided<const void>& source, RowPlace fragment, int lane) const {
    if constexpr (PerRow) {
      return inputs().template per_row<Type>(source, fragment, lane);
    } else {
      return inputs().template per_column<Type>(source, fragment, lane);
    }
  }

  static RADDLE_DEVICE float load_first(const Strided<const void>& scales) {
    return arch::load_global(static_cast<const float*>(scales.data));
  }

  RADDLE_DEVICE void apply_row_scales(Scaled& acc, RowPlace fragment, int lane) const {
    const AccFragment<float> rows = load_vector<DType::f32, true>(params_.a_scales, fragment, lane);
    const AccFragment<float> columns = load_vector<DType::f32, false>(column_scales(params_), fragment, lane);
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float scaled = arch::multiply(acc[i], arch::multiply(rows[i], columns[i]));
      // The scales of an empty group, or of rows in none, may be anything.
      acc[i] = Config.grouped != Grouped::none && acc[i] == 0 ? 0 : scaled;
    }
  }

  template <class Staged>
  [[nodiscard]] RADDLE_DEVICE AccFragment<Real> combine(Scaled acc, RowPlace fragment, int lane, Staged staged) const {
    AccFragment<Real> values;
    if constexpr (Config.d_type == DType::i32) {
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = arch::multiply(Real{alpha_}, static_cast<Real>(acc[i]));
    } else {
      values = acc;
    }
    if constexpr (Config.has_c) {
      const auto c = load_matrix<kResidualC, Config.c_type, Config.c_aligned>(fragment, lane, staged);
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = arch::multiply_add(Real{beta_}, static_cast<Real>(c[i]), values[i]);
    }
    if constexpr (Config.bias != Bias::none) {
      const auto bias = load_vector<Config.bias_type, Config.bias == Bias::per_row>(params_.bias, fragment, lane);
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i)
        values[i] = arch::add(values[i], is_outside_groups(fragment) ? 0 : static_cast<Real>(bias[i]));
    }
    if constexpr (Config.activation != Activation::none) {
      RADDLE_UNROLL
      for (Real& value : values.values) value = activate<Config.activation>(value);
    }
    return values;
  }

  RADDLE_DEVICE void raise_amax(float value, TileOrigin place) const {
    if (inside(place)) amax_ = max(amax_, __builtin_bit_cast(u32, value) & 0x7fffffff);
  }

  template <int Index, class Staged>
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> load_extra(RowPlace fragment, int lane, Staged staged) const {
    using Kind = ExtraConfig::Kind;
    constexpr ExtraConfig kExtra = Config.extras[Index];
    const ExtraParam& extra = params_.extras[Index];
    if constexpr (kExtra.kind <= Kind::scalar) {
      float value = extra.number;
      if constexpr (kExtra.kind == Kind::scalar) {
        value = widen<kExtra.type>(arch::load_global(
            EpilogueInputs<Config>::template address<kExtra.type>(extra.matrix, fragment.corner, 0, 0)));
      }
      return {value, value, value, value};
    } else if constexpr (kExtra.kind >= Kind::matrix) {
      return load_matrix<Index, kExtra.type, kExtra.kind == Kind::aligned_matrix>(fragment, lane, staged);
    } else {
      return load_vector<kExtra.type, kExtra.kind == Kind::per_row>(extra.matrix, fragment, lane);
    }
  }

  /// Rows of no group stay as they are.
  template <class Staged>
  RADDLE_DEVICE void apply_expression(AccFragment<float>& values, RowPlace fragment, int lane, Staged staged) const {
    float extras[4][kMostExtras];
    unrolled(Between<0, kMostExtras>{}, [&]<int Index>(Constant<Index>) {
      const AccFragment<float> frag = load_extra<Index>(fragment, lane, staged);
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) extras[i][Index] = frag[i];
    });
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      values[i] = is_outside_groups(fragment) ? values[i] : user_expression<Config.expression>(values[i], extras[i]);
    }
  }

  const EpilogueParams& params_;
  Coefficient alpha_;
  Coefficient beta_;
  float output_scale_;
  mutable u32 amax_ = 0;  // the bits of the largest magnitude so far
};

}  // namespace raddle::detail
