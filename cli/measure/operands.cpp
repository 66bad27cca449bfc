#include "cli/measure/operands.hpp"

#include "cli/measure/random_weight.hpp"

namespace raddle::detail::cli {
namespace {

/// alpha or beta, in the epilogue's type.
double as_applied(const Workload& workload, double scalar) {
  return workload.d.type == DType::f64 ? scalar : static_cast<float>(scalar);
}

/// An extent of 1 gets a stride of 0, which broadcasts the bias.
Strided strided(const std::optional<ConstView>& view, void* data) {
  if (!view) return {};
  const auto stride = [&](int from_end) -> i64 {
    if (from_end > view->rank) return 0;
    const auto axis = static_cast<std::size_t>(view->rank - from_end);
    return view->shape[axis] == 1 ? 0 : view->strides[axis];
  };
  return {data, view->dtype, stride(2), stride(1), stride(3)};
}

/// One group's matrix within the whole operand. An absent operand stays absent.
Strided part_of(const Strided& whole, const Place& place, std::size_t element_bytes) {
  if (whole.data == nullptr) return {};
  return {static_cast<std::byte*>(whole.data) + static_cast<std::size_t>(place.offset) * element_bytes, whole.type,
          place.row_stride, place.column_stride};
}

Strided part_of(const Strided& whole, const Place& place) {
  return part_of(whole, place, static_cast<std::size_t>(size_of(whole.type)));
}

/// One group's scales, from this row and this block of K onwards.
Factors part_of(const Factors& whole, i64 group, i64 row, i64 block) {
  const Strided& grid = whole.grid;
  return {part_of(grid, {grid.offset(group, row, block), grid.row_stride, grid.column_stride}), whole.rows};
}

}  // namespace

Operands::Operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference)
    : Sets(machine, workspace_bytes),
      workload_(workload),
      unbound_(unbound_views(workload, machine.device())),
      a_(copies_of(unbound_.a)),
      b_(copies_of(unbound_.b)),
      c_(copies_of(unbound_.epilogue.c)),
      bias_(copies_of(unbound_.epilogue.bias)),
      d_(copies_of(unbound_.d)),
      table_(copies_of(unbound_.table)),
      amax_(copies_of(packed({DType::f32}, {}, workload.fp8.amax ? 1 : 0, 1, machine.device()))) {
  if (const std::optional<Scales>& scales = unbound_.epilogue.scales) {
    a_scales_ = copies_of(scales->a);
    b_scales_ = copies_of(scales->b);
  }
  if (unbound_.weight) {
    const auto bytes = static_cast<i64>(packed_bytes(unbound_.weight->layout));
    weight_ = copies_of(packed({DType::i8}, {}, 1, bytes, machine.device()));
    if (!with_reference) b_ = {};
  }
  const std::size_t expected_bytes =
      with_reference ? static_cast<std::size_t>(d_.count) * (sizeof(double) + sizeof(u8)) : 0;
  std::byte* const rest = allocate({&a_, &b_, &weight_, &c_, &bias_, &d_, &table_, &a_scales_, &b_scales_, &amax_},
                                   expected_bytes, unbound_.weight ? ld_bytes(b_) : 0);
  fill_inputs();
  if (!with_reference) return;

  expected_ = reinterpret_cast<double*>(rest);
  if (d_.type != DType::i32) overflows_ = reinterpret_cast<u8*>(expected_ + d_.count);
  if (d_.count != 0) compute_expected();
}

void Operands::fill_inputs() {
  constexpr u64 kRandomInputs = 6;
  const Data& data = workload_.data;
  u64 seed = static_cast<u64>(data.seed) * kRandomInputs;
  const auto fill = [&](const Copies& operand, const std::optional<ConstView>& view, float density, bool tf32) {
    const auto [line, lines] = memory_extents(view);
    machine().fill({operand, ++seed, tf32, data.distribution, density, line, lines});
  };
  fill(a_, unbound_.a, data.a_density, workload_.tf32);
  if (unbound_.weight) {
    fill_weight(machine(), unbound_.weight->layout, ++seed, weight_, b_);
  } else {
    fill(b_, unbound_.b, data.b_density, workload_.tf32);
  }
  fill(c_, unbound_.epilogue.c, data.c_density, false);
  fill(bias_, unbound_.epilogue.bias, 1, false);
  for (const Copies& scales : {a_scales_, b_scales_}) machine().fill({scales, ++seed, false, kScaleValues});
  for (int set = 0; workload_.grouped() && set < all_sets().count; ++set) {
    const std::vector<i64> table = table_contents(workload_, views(set));
    machine().write(address_of(table_, set), table.data(), table.size() * sizeof(i64));
  }
}

void Operands::compute_expected() const {
  ReferenceJob whole{strided(unbound_.a, a_.data),
                     strided(unbound_.b, b_.data),
                     strided(unbound_.epilogue.c, c_.data),
                     strided(unbound_.epilogue.bias, bias_.data),
                     strided(unbound_.d, expected_),
                     workload_.m,
                     workload_.n,
                     workload_.k,
                     workload_.batch,
                     alpha(),
                     as_applied(workload_, workload_.beta),
                     workload_.activation};
  if (const std::optional<Scales>& scales = unbound_.epilogue.scales) {
    whole.a_scales = {strided(scales->a, a_scales_.data)};
    whole.b_scales = {strided(scales->b.transposed(), b_scales_.data),
                      scales->recipe == Recipe::block ? kScaleBlock : 1};
  }
  if (!workload_.grouped()) return compute_part(whole, 0);
  i64 group = 0;
  i64 row = 0;
  i64 block = 0;
  for (const Part& part : parts_of(workload_)) {
    if (part.shape.m != 0 && part.shape.n != 0) {
      compute_part({part_of(whole.a, part.a), part_of(whole.b, part.b), part_of(whole.c, part.c),
                    part_of(whole.bias, part.bias), part_of(whole.d, part.d, sizeof(double)), part.shape.m,
                    part.shape.n, part.shape.k, 1, whole.alpha, whole.beta, whole.activation,
                    part_of(whole.a_scales, group, row, block), part_of(whole.b_scales, group, 0, block)},
                   part.d.offset);
    }
    ++group;
    if (workload_.form == Form::rows) row += part.shape.m;
    if (workload_.form == Form::depth) block += ceil_div<i64>(part.shape.k, kScaleBlock);
  }
}

void Operands::compute_part(ReferenceJob job, i64 offset) const {
  job.overflows = overflows_at(offset);
  job.product = product_tolerance(workload_, job.k);
  job.scales_follow = workload_.fp8.recipe == Recipe::row;
  machine().compute_reference(job);
}

Views Operands::views(int set) const {
  Views views = unbound_;
  views.a.data = address_of(a_, set);
  views.b.data = address_of(b_, set);
  views.d.data = address_of(d_, set);
  if (views.weight) views.weight->data = address_of(weight_, set);
  if (views.epilogue.c) views.epilogue.c->data = address_of(c_, set);
  if (views.epilogue.bias) views.epilogue.bias->data = address_of(bias_, set);
  if (views.epilogue.scales) {
    views.epilogue.scales->a.data = address_of(a_scales_, set);
    views.epilogue.scales->b.data = address_of(b_scales_, set);
  }
  if (workload_.fp8.amax) views.epilogue.amax = reinterpret_cast<float*>(address_of(amax_, set));
  if (views.table) views.table->data = address_of(table_, set);
  return views;
}

double Operands::alpha() const {
  return unbound_.weight ? global_scale_of(unbound_.weight->layout) : as_applied(workload_, workload_.alpha);
}

Launch Operands::launch(Options given) const {
  return [this, options = with_stream_and_workspace(std::move(given))](int set) {
    const Views operands = views(set);
    if (operands.weight) {
      const CallName name("linear");
      return run(linear_call(operands, options), options);
    }
    if (workload_.form == Form::list) return grouped_gemm(list_of(workload_, operands), options);
    if (workload_.grouped()) {
      return grouped_gemm(operands.a, operands.b, operands.d, groups_of(operands), operands.epilogue, options);
    }
    raddle::gemm(operands.a, operands.b, operands.d, operands.epilogue, options);
  };
}

std::vector<Operands::Stretch> Operands::stretches() const {
  if (workload_.form == Form::dense || workload_.form == Form::rows) {
    return {{0, 0, workload_.batch, {workload_.m, workload_.n, workload_.k}}};
  }
  std::vector<Stretch> result;
  for (const Part& part : parts_of(workload_)) {
    result.push_back({part.d.offset, static_cast<i64>(result.size()), 1, part.shape});
  }
  return result;
}

Verdict Operands::verify(const Work& work, SetRange sets, Rounding rounding) const {
  std::byte* const first = address_of(d_, sets.first);
  poison(d_, sets);
  poison(amax_, sets);
  poison_workspace();
  work();
  u64 wrong = 0;
  i64 compared = 0;
  Tally peaks;
  i64 depth = 0;
  std::string last;
  for (const Stretch& stretch : stretches()) {
    const Copies result{first + stretch.offset * size_of(d_.type), d_.type,
                        stretch.matrices * stretch.shape.m * stretch.shape.n, d_.ld, sets.count};
    const Tally tally = machine().compare(
        {result, expected_ + stretch.offset, tolerance_for(workload_, stretch.shape.k, rounding),
         workload_.fp8.output_scale, workload_.fp8.amax, overflows_at(stretch.offset), workload_.activation});
    peaks.peak = std::max(peaks.peak, tally.peak);
    peaks.least_peak = std::max(peaks.least_peak, tally.least_peak);
    peaks.overflows |= tally.overflows;
    depth = std::max(depth, stretch.shape.k);
    compared += result.count * result.copies;
    wrong += tally.wrong;
    if (tally.wrong != 0) last = describe(stretch, result, static_cast<i64>(tally.last));
  }
  if (wrong == 0) return workload_.fp8.amax ? verify_amax(sets, peaks, depth) : std::nullopt;
  return fmt::format("{} of {} elements are wrong; the last, {}", wrong, compared, last);
}

Verdict Operands::verify_amax(SetRange sets, const Tally& peaks, i64 depth) const {
  const Tolerance tolerance = amax_tolerance(workload_, depth);
  const double least = clamped(float_of(peaks.least_peak), tolerance.limit);
  const double most = clamped(float_of(peaks.peak), tolerance.limit);
  const auto overflowed = [&](float value) {
    return is_overflow(peaks.overflows, workload_.activation, 1, DType::f32, bits_of(value));
  };
  for (int set = sets.first; set < sets.first + sets.count; ++set) {
    float amax = 0;
    machine().read(&amax, address_of(amax_, set), sizeof amax);
    if (amax >= least - tolerance.at(least) && amax <= most + tolerance.at(most)) continue;
    if (!std::isfinite(amax) && !std::signbit(amax) && (overflowed(amax) || overflowed(-amax))) continue;
    return fmt::format("the amax is {:.9g} but should be {:.9g}", amax, float_of(peaks.peak));
  }
  return std::nullopt;
}

std::string Operands::describe(const Stretch& stretch, const Copies& result, i64 offset) const {
  const Shape& shape = stretch.shape;
  const i64 index = offset % result.ld;
  const i64 inner = index % (shape.m * shape.n);
  const bool by_rows = workload_.d.order == Order::row;
  const int digits = result.type == DType::f64 ? 17 : 9;
  u64 bits = 0;
  double expected = 0;
  machine().read(&bits, static_cast<std::byte*>(result.data) + offset * size_of(result.type),
                 static_cast<std::size_t>(size_of(result.type)));
  machine().read(&expected, expected_ + stretch.offset + index, sizeof expected);
  return fmt::format("D[{},{},{}], is {:.{}g} but should be {:.{}g}",
                     stretch.first_matrix + index / (shape.m * shape.n), by_rows ? inner / shape.n : inner % shape.m,
                     by_rows ? inner % shape.n : inner / shape.m, decode(result.type, bits), digits,
                     workload_.fp8.output_scale * expected, digits);
}

}  // namespace raddle::detail::cli
