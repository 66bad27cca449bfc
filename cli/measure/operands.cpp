#include "cli/measure/operands.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/input/groups.hpp"

namespace raddle::detail::cli {
namespace {

constexpr i64 kAlignment = 1024;

Copies copies_of(const std::optional<ConstView>& view) {
  if (!view) return {};
  const i64 count = element_count(*view);
  return {.type = view->dtype, .count = count, .pitch = round_up(count, kAlignment / size_of(view->dtype))};
}

std::size_t pitch_bytes(const Copies& copies) { return static_cast<std::size_t>(copies.pitch * size_of(copies.type)); }

std::byte* address_of(const Copies& copies, int set) {
  return static_cast<std::byte*>(copies.data) + static_cast<std::size_t>(set) * pitch_bytes(copies);
}

/// A matrix's contiguous extent, and its other one.
std::pair<i64, i64> memory_extents(const std::optional<ConstView>& view) {
  if (!view || view->rank < 2) return {1, 1};
  const auto last = static_cast<std::size_t>(view->rank - 1);
  const bool by_rows = view->strides[last] == 1;
  return {view->shape[by_rows ? last : last - 1], view->shape[by_rows ? last - 1 : last]};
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

}  // namespace

int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes) {
  // Well past the cache's size, since it need not evict the oldest line first. Each set costs a node in every graph.
  constexpr std::size_t kCachesToFill = 5;
  constexpr std::size_t kMaxSets = 512;
  const std::size_t sets = ceil_div(kCachesToFill * cache_bytes, std::max<std::size_t>(set_bytes, 1));
  return static_cast<int>(std::clamp<std::size_t>(sets, 1, kMaxSets));
}

Operands::Operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference)
    : machine_(machine),
      workload_(workload),
      unbound_(unbound_views(workload, machine.device())),
      a_(copies_of(unbound_.a)),
      b_(copies_of(unbound_.b)),
      c_(copies_of(unbound_.epilogue.c)),
      bias_(copies_of(unbound_.epilogue.bias)),
      d_(copies_of(unbound_.d)),
      table_(copies_of(unbound_.table)),
      workspace_bytes_(workspace_bytes) {
  const auto operands = {&a_, &b_, &c_, &bias_, &d_, &table_};
  std::size_t set_bytes = 0;
  for (const Copies* operand : operands) set_bytes += pitch_bytes(*operand);
  sets_ = sets_to_rotate(set_bytes, machine.cache_bytes());

  // One allocation, so that a problem that does not fit fails at once and says what it needs. It is never empty.
  const std::size_t workspace_room = round_up<std::size_t>(workspace_bytes + 1, kAlignment);
  const std::size_t expected_bytes = with_reference ? static_cast<std::size_t>(d_.count) * sizeof(double) : 0;
  memory_ = machine.allocate(static_cast<std::size_t>(sets_) * set_bytes + workspace_room + expected_bytes);
  std::byte* next = memory_.get();
  for (Copies* operand : operands) {
    operand->data = next;
    operand->copies = sets_;
    next = address_of(*operand, sets_);
  }
  const Data& data = workload.data;
  u64 seed = static_cast<u64>(data.seed) * operands.size();
  const auto fill = [&](const Copies& operand, const std::optional<ConstView>& view, float density, bool tf32) {
    const auto [line, lines] = memory_extents(view);
    machine.fill({operand, ++seed, tf32, data.distribution, density, line, lines});
  };
  fill(a_, unbound_.a, data.a_density, workload.tf32);
  fill(b_, unbound_.b, data.b_density, workload.tf32);
  fill(c_, unbound_.epilogue.c, data.c_density, false);
  fill(bias_, unbound_.epilogue.bias, 1, false);
  workspace_ = next;
  for (int set = 0; workload.grouped() && set < sets_; ++set) {
    const std::vector<i64> table = table_contents(workload, views(set));
    machine.write(address_of(table_, set), table.data(), table.size() * sizeof(i64));
  }
  if (!with_reference) return;

  expected_ = reinterpret_cast<double*>(next + workspace_room);
  if (d_.count != 0) compute_expected();
}

void Operands::compute_expected() const {
  const ReferenceJob whole{strided(unbound_.a, a_.data),
                           strided(unbound_.b, b_.data),
                           strided(unbound_.epilogue.c, c_.data),
                           strided(unbound_.epilogue.bias, bias_.data),
                           strided(unbound_.d, expected_),
                           workload_.m,
                           workload_.n,
                           workload_.k,
                           workload_.batch,
                           workload_.alpha,
                           workload_.beta,
                           workload_.activation};
  if (!workload_.grouped()) return machine_.compute_reference(whole);
  for (const Part& part : parts_of(workload_)) {
    if (part.shape.m == 0 || part.shape.n == 0) continue;
    machine_.compute_reference({part_of(whole.a, part.a), part_of(whole.b, part.b), part_of(whole.c, part.c),
                                part_of(whole.bias, part.bias), part_of(whole.d, part.d, sizeof(double)), part.shape.m,
                                part.shape.n, part.shape.k, 1, whole.alpha, whole.beta, whole.activation});
  }
}

Views Operands::views(int set) const {
  Views views = unbound_;
  views.a.data = address_of(a_, set);
  views.b.data = address_of(b_, set);
  views.d.data = address_of(d_, set);
  if (views.epilogue.c) views.epilogue.c->data = address_of(c_, set);
  if (views.epilogue.bias) views.epilogue.bias->data = address_of(bias_, set);
  if (views.table) views.table->data = address_of(table_, set);
  return views;
}

Launch Operands::gemm(Options options) const {
  options.stream = machine_.stream();
  options.workspace = workspace_;
  options.workspace_bytes = workspace_bytes_;
  return [this, options = std::move(options)](int set) {
    const Views operands = views(set);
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

std::optional<std::string> Operands::verify(const Work& work, SetRange sets, Rounding rounding) const {
  std::byte* const first = address_of(d_, sets.first);
  machine_.poison(first, static_cast<std::size_t>(sets.count) * pitch_bytes(d_));
  machine_.poison(workspace_, workspace_bytes_);
  work();
  u64 wrong = 0;
  i64 compared = 0;
  std::string last;
  for (const Stretch& stretch : stretches()) {
    const Copies result{first + stretch.offset * size_of(d_.type), d_.type,
                        stretch.matrices * stretch.shape.m * stretch.shape.n, d_.pitch, sets.count};
    const Tally tally =
        machine_.compare({result, expected_ + stretch.offset, tolerance_for(workload_, stretch.shape.k, rounding)});
    compared += result.count * result.copies;
    wrong += tally.wrong;
    if (tally.wrong != 0) last = describe(stretch, result, static_cast<i64>(tally.last));
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} elements are wrong; the last, {}", wrong, compared, last);
}

std::string Operands::describe(const Stretch& stretch, const Copies& result, i64 offset) const {
  const Shape& shape = stretch.shape;
  const i64 index = offset % result.pitch;
  const i64 inner = index % (shape.m * shape.n);
  const bool by_rows = workload_.d.order == Order::row;
  u32 bits = 0;
  double expected = 0;
  machine_.read(&bits, static_cast<std::byte*>(result.data) + offset * size_of(result.type),
                static_cast<std::size_t>(size_of(result.type)));
  machine_.read(&expected, expected_ + stretch.offset + index, sizeof expected);
  return fmt::format("D[{},{},{}], is {:.9g} but should be {:.9g}", stretch.first_matrix + index / (shape.m * shape.n),
                     by_rows ? inner / shape.n : inner % shape.m, by_rows ? inner % shape.n : inner / shape.m,
                     decode(result.type, bits), expected);
}

}  // namespace raddle::detail::cli
