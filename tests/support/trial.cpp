#include "tests/support/trial.hpp"

#include <cmath>
#include <random>
#include <sstream>

#include "kernels/gemm/names.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/support/reference.hpp"

namespace raddle::test {
namespace {

using detail::name_of;
using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

void randomise(Tensor& tensor, Values values, std::mt19937& random) {
  const bool bytes = tensor.view().dtype == DType::i8;
  const bool whole = values == Values::integers || tensor.view().dtype == DType::i32;
  tensor.for_each([&](Index index) {
    const auto bits = static_cast<double>(random() % (bytes ? 256 : whole ? 9 : 1 << 24));
    tensor.set(index, bytes ? bits - 128 : whole ? bits - 4 : bits * 0x1p-23 - 1);
  });
}

struct Expected {
  double value = 0;
  double bound = 0;
  double unrounded = 0;

  [[nodiscard]] bool admits(double got) const {
    return got == value ||
           (std::isfinite(value) ? std::abs(got - value) <= bound : std::isnan(value) && std::isnan(got));
  }
};

/// Tensor cores truncate as they add, so each addition may lose a whole unit in the last place.
Expected expect(const Case& spec, double sum, double magnitude, double c, double bias) {
  const double scaled_c = spec.beta == 0 ? 0 : spec.beta * c;
  const double value = reference_activation(spec.activation, spec.alpha * sum + scaled_c + bias);
  const bool curved = spec.activation == Activation::gelu || spec.activation == Activation::silu;
  if (spec.d.dtype == DType::i32 || (spec.values == Values::integers && !curved)) {
    return {rounded(spec.d.dtype, value * spec.output_scale), 0, value};
  }
  const double ulp = spec.d.dtype == DType::f64 ? 0x1p-52 : 0x1p-23;
  double error = 0;
  if (spec.values == Values::reals) {
    const double additions = spec.a.dtype == DType::i8 ? 1 : static_cast<double>(spec.k);
    error = ulp * ((additions + 2) * std::abs(spec.alpha) * magnitude + std::abs(scaled_c) + std::abs(bias));
  }
  constexpr double kSteepestSlope = 1.13;  // gelu's
  if (curved) error = kSteepestSlope * error + 1e-6 / 0x1p-23 * ulp * (1 + std::abs(value));
  return {value, error + rounding_error(spec.d.dtype, std::abs(value) + error)};
}

std::ostream& operator<<(std::ostream& out, const Storage& storage) {
  return out << name_of(storage.dtype) << (storage.order == Order::row ? ":row" : ":column") << " offset "
             << storage.offset << " steps " << storage.step << ',' << storage.line_step << ',' << storage.batch_step
             << (storage.packed ? " packed" : "") << (storage.shared ? " shared" : "");
}

}  // namespace

std::string describe(const Case& spec) {
  std::ostringstream out;
  out << spec.m << 'x' << spec.n << 'x' << spec.k << " batch " << spec.batch << "; A " << spec.a << "; B " << spec.b
      << "; D " << spec.d << (spec.c_is_d ? "; C is D" : "");
  if (spec.c) out << "; C " << *spec.c;
  if (spec.scales)
    out << "; " << name_of(spec.scales->recipe) << " scales" << (spec.options.fast_accum ? ", fast" : "");
  if (spec.bias) out << "; bias " << *spec.bias;
  const Schedule& schedule = spec.options.schedule;
  out << "; alpha " << spec.alpha << ", beta " << spec.beta << (spec.scalars_on_device ? " on the device, " : ", ")
      << name_of(spec.activation) << "; kernel '" << spec.options.kernel << "', split " << name_of(schedule.split)
      << '/' << schedule.slices << ", raster " << name_of(schedule.raster) << '/' << schedule.raster_group
      << ", sm_limit " << spec.options.sm_limit << "; seed " << spec.seed;
  return out.str();
}

Trial::Trial(Device device, Case given)
    : spec(std::move(given)),
      a(device, spec.a, {spec.batch, spec.m, spec.k}),
      b(device, spec.b, {spec.batch, spec.k, spec.n}),
      d(device, spec.d, {spec.batch, spec.m, spec.n}),
      scalars_(device, {.dtype = spec.d.dtype == DType::f64 ? DType::f64 : DType::f32}, {0, 1, 3}),
      amax_(device, {.dtype = DType::f32}, {0, 1, 1}) {
  std::mt19937 random(spec.seed);
  randomise(a, spec.values, random);
  randomise(b, spec.values, random);
  if (spec.scales)
    scales.emplace(device, *spec.scales, Index{spec.batch, spec.m, spec.k}, Index{spec.batch, spec.k, spec.n});
  if (spec.c_is_d) randomise(d, spec.values, random);
  if (spec.c) randomise(c.emplace(device, *spec.c, Index{spec.batch, spec.m, spec.n}), spec.values, random);
  if (spec.bias) {
    const Index extents = spec.bias->order == Order::row ? Index{spec.batch, 1, spec.n} : Index{spec.batch, spec.m, 1};
    randomise(bias.emplace(device, *spec.bias, extents), spec.values, random);
  }
}

void Trial::upload() {
  scalars_.set({0, 0, 0}, spec.alpha);
  scalars_.set({0, 0, 1}, spec.beta);
  scalars_.set({0, 0, 2}, spec.output_scale);
  for (Tensor* tensor : {&a, &b, &d, &scalars_, &amax_}) tensor->upload();
  if (scales) scales->upload();
  if (c) c->upload();
  if (bias) bias->upload();
  if (spec.c_is_d) d_before_ = d;
}

Epilogue Trial::epilogue() const {
  Epilogue result{.alpha = spec.alpha, .beta = spec.beta, .activation = spec.activation};
  if (c || spec.c_is_d) result.c = c ? c->view() : d.view();
  if (bias) result.bias = bias->view();
  if (scales) result.scales = scales->views();
  if (spec.amax) result.amax = static_cast<float*>(amax_.view().data);
  result.output_scale = spec.output_scale;
  if (spec.scalars_on_device) {
    const auto scalar = [&view = scalars_.view()](int index) {
      return view.dtype == DType::f64 ? Scalar::on_device_f64(static_cast<const double*>(view.data) + index)
                                      : Scalar::on_device(static_cast<const float*>(view.data) + index);
    };
    result.alpha = scalar(0);
    if (result.c) result.beta = scalar(1);
    if (spec.output_scale != 1) result.output_scale = scalar(2);
  }
  return result;
}

detail::Assembly Trial::assembly() const {
  return assembly_of(detail::validate(a.view(), b.view(), d.view(), epilogue(), spec.options), spec.options);
}

AssertionResult Trial::check() const {
  if (!d.padding_intact()) return AssertionFailure() << "memory beside D's elements was written";
  const std::optional<Tensor>& addend = c ? c : d_before_;
  const bool tf32 = spec.options.allow_tf32 && spec.a.dtype == DType::f32;
  const bool reals = spec.values == Values::reals;
  std::ostringstream first;
  first.precision(10);
  std::int64_t wrong = 0;
  bool bounded = false;
  bool zero_fails = false;
  double amax = 0;
  Sums sums;
  d.for_each([&](Index at) {
    const auto flat = static_cast<std::size_t>(at.row * spec.n + at.column);
    if (flat == 0) sums = reference_sums(a, b, at.batch, tf32, reals, scales);
    const Expected expected = expect(spec, sums.values[flat], reals ? sums.magnitudes[flat] : 0,
                                     addend ? addend->get(at) : 0, bias ? bias->get(at) : 0);
    amax = std::max(amax, std::abs(expected.unrounded));
    bounded |= expected.bound > 0;
    zero_fails |= !expected.admits(0);
    if (!expected.admits(d.get(at)) && ++wrong <= 4) {
      first << " D[" << at.batch << ',' << at.row << ',' << at.column << "] is " << d.get(at) << ", not "
            << expected.value << " +- " << expected.bound << ';';
    }
  });
  if (wrong > 0) return AssertionFailure() << wrong << " elements are wrong:" << first.str();
  if (spec.amax && amax_.get({}) != amax) return AssertionFailure() << "amax is " << amax_.get({}) << ", not " << amax;
  if (bounded && !zero_fails) return AssertionFailure() << "the bound is so loose that zeros would pass";
  return AssertionSuccess();
}

Options with_guarded_workspace(Options options, Device device, std::optional<Tensor>& workspace) {
  options.allocator = [device, &workspace](std::size_t bytes) {
    // Aligned to 16 bytes and no more, which is all that callers are asked for.
    workspace.emplace(device, Storage{.dtype = DType::i8, .offset = 16, .packed = true},
                      Index{0, 1, static_cast<std::int64_t>(bytes)});
    workspace->upload();
    return workspace->view().data;
  };
  return options;
}

AssertionResult Trial::run() {
  upload();
  std::optional<Tensor> workspace;
  const Options options = with_guarded_workspace(spec.options, d.view().device, workspace);
  launch(options);
  d.download();
  amax_.download();
  if (!a.unchanged() || !b.unchanged() || !scalars_.unchanged() || (c && !c->unchanged()) ||
      (bias && !bias->unchanged())) {
    return AssertionFailure() << "an input was written";
  }
  if (workspace) {
    workspace->download();
    if (!workspace->padding_intact()) return AssertionFailure() << "memory beside the workspace was written";
  }
  return check();
}

AssertionResult Trial::explained(AssertionResult result) const { return result << "\n  " << describe(spec); }

AssertionResult Trial::passes() {
  try {
    AssertionResult result = run();
    return result ? result : explained(result << "\n  " << plan().kernel());
  } catch (const Error& error) {
    return explained(AssertionFailure() << error.what());
  }
}

AssertionResult Trial::is_refused(Error::Kind kind, std::string_view words) {
  upload();
  try {
    launch(spec.options);
  } catch (const Error& error) {
    if (error.kind() != kind || std::string_view(error.what()).find(words) == std::string_view::npos) {
      return explained(AssertionFailure() << "another error: " << error.what());
    }
    return d.unchanged() ? AssertionSuccess() : explained(AssertionFailure() << "D was written");
  }
  return explained(AssertionFailure() << "the call ran");
}

}  // namespace raddle::test
