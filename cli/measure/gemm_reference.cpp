#include "cli/measure/operands.hpp"
#include "cli/measure/random_weight.hpp"

namespace raddle::detail::cli {
namespace {

/// An extent of 1 gets a stride of 0, which broadcasts a bias or a scale.
Strided strided(const std::optional<ConstView>& view) {
  const auto stride = [&](int from_end) -> i64 {
    const auto axis = static_cast<std::size_t>(view->rank - from_end);
    return from_end > view->rank || view->shape[axis] == 1 ? 0 : view->strides[axis];
  };
  return view ? Strided{view->data, view->dtype, stride(3), stride(2), stride(1)} : Strided{};
}

/// Makes the operand start at this element. An absent one stays absent.
void advance(Strided& operand, i64 batch, i64 row, i64 column) {
  if (operand.data == nullptr) return;
  operand.data = static_cast<const u8*>(operand.data) + operand.offset(batch, row, column) * size_of(operand.type);
}

double as_applied(const Workload& gemm, double scalar) {
  return gemm.d.type == DType::f64 ? scalar : static_cast<float>(scalar);
}

GemmJob job_on(const Workload& gemm, const Views& views) {
  const std::optional<Scales>& scales = views.epilogue.scales;
  return {{strided(views.a), scales ? strided(scales->a) : Strided{}},
          {strided(views.b.transposed()), scales ? strided(scales->b.transposed()) : Strided{},
           gemm.fp8.recipe == Recipe::block},
          strided(views.epilogue.c),
          strided(views.epilogue.bias),
          strided(views.d),
          gemm.m,
          gemm.n,
          gemm.k,
          gemm.batch,
          applied_alpha(gemm),
          as_applied(gemm, gemm.beta),
          gemm.activation,
          gemm.fp8.output_scale,
          gemm.fp8.recipe == Recipe::row};
}

/// One for each group.
std::vector<GemmJob> jobs_of(const Workload& gemm, const Views& views) {
  if (!gemm.grouped()) return {job_on(gemm, views)};
  std::vector<GemmJob> jobs;
  Views rest = views;
  Shape start;  // along the axis that the groups divide. Any operand that lacks it has a matrix for each group.
  for (i64 block = 0; const Shape& shape : gemm.groups) {
    const i64 group = std::ssize(jobs);
    GemmJob& job = jobs.emplace_back(job_on(gemm, gemm.form == Form::list ? take_gemm(gemm, rest, shape) : views));
    std::tie(job.m, job.n, job.k) = std::tie(shape.m, shape.n, shape.k);
    job.bias.batch_stride = std::exchange(job.bias.row_stride, 0);
    for (Strided* operand : {&job.c, &job.bias, &job.d}) advance(*operand, group, start.m, 0);
    advance(job.a.values, group, start.m, start.k);
    advance(job.a.scales, group, start.m, block);
    advance(job.b.values, group, 0, start.k);
    advance(job.b.scales, group, 0, block);
    if (gemm.form == Form::rows) start.m += shape.m;
    if (gemm.form == Form::depth) {
      start.k += shape.k;
      block += ceil_div<i64>(shape.k, kScaleBlock);
    }
  }
  return jobs;
}

Verdict check_amax(const Operands& operands, SetRange sets, const Tally& tally, const Tolerance& tolerance) {
  const double least = tolerance.clamped(tally.least_peak);
  const double most = tolerance.clamped(tally.peak);
  const auto overflowed = [&](float value) {
    return is_overflow(tally.overflows, operands.workload.activation, 1, DType::f32, bits_of(value));
  };
  for (int set = sets.first; set < sets.first + sets.count; ++set) {
    float amax = 0;
    operands.machine.copy(&amax, operands.views(set).epilogue.amax, sizeof amax);
    if (amax >= least - tolerance.at(least) && amax <= most + tolerance.at(most)) continue;
    if (!std::isfinite(amax) && !std::signbit(amax) && (overflowed(amax) || overflowed(-amax))) continue;
    return fmt::format("the amax is {:.9g} but should be {:.9g}", amax, tally.peak);
  }
  return std::nullopt;
}

Verdict check_jobs(const Operands& operands, const std::vector<GemmJob>& jobs, SetRange sets, Rounding rounding) {
  const Workload& gemm = operands.workload;
  Tally total{};
  i64 compared = 0;
  std::string last;
  for (i64 group = 0; GemmJob job : jobs) {
    job.of_result = tolerance_for(gemm, job.k, rounding);
    job.sets = sets.count;
    job.set_stride = static_cast<i64>(operands.set_bytes) / size_of(job.d.type);
    job.d.data = static_cast<const u8*>(job.d.data) + static_cast<std::size_t>(sets.first) * operands.set_bytes;
    const Tally tally = operands.machine.compare(job);
    total.add(tally);
    compared += job.elements() * sets.count;
    if (tally.wrong > 0) {
      last = fmt::format("D[{1},{2},{3}], is {4:.{0}g} but should be {5:.{0}g}", job.d.type == DType::f64 ? 17 : 9,
                         group + tally.last / job.n / job.m, tally.last / job.n % job.m, tally.last % job.n,
                         tally.found, tally.expected);
    }
    ++group;
  }
  if (total.wrong > 0) return fmt::format("{} of {} elements are wrong; the last, {}", total.wrong, compared, last);
  const i64 depth = std::ranges::max(jobs, {}, &GemmJob::k).k;
  return gemm.fp8.amax ? check_amax(operands, sets, total, amax_tolerance(gemm, depth)) : std::nullopt;
}

}  // namespace

double applied_alpha(const Workload& gemm) {
  return gemm.packing ? global_scale_of(weight_layout(gemm)) : as_applied(gemm, gemm.alpha);
}

Check gemm_reference(const Operands& operands, double* sums) {
  std::vector<GemmJob> jobs = jobs_of(operands.workload, operands.views(0));
  for (GemmJob& job : jobs) {
    job.sums = std::exchange(sums, sums + job.elements());
    job.of_product = product_tolerance(operands.workload, job.k);
    operands.machine.multiply(job);
  }
  return std::bind_front(check_jobs, std::cref(operands), std::move(jobs));
}

}  // namespace raddle::detail::cli
