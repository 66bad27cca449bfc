#include "cli/measure/operands.hpp"

#include <fmt/core.h>

#include <algorithm>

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
      workspace_bytes_(workspace_bytes) {
  const auto operands = {&a_, &b_, &c_, &bias_, &d_};
  std::size_t set_bytes = 0;
  for (const Copies* operand : operands) set_bytes += pitch_bytes(*operand);
  sets_ = sets_to_rotate(set_bytes, machine.cache_bytes());

  // One allocation, so that a problem that does not fit fails at once and says what it needs. It is never empty.
  const std::size_t workspace_room = round_up<std::size_t>(workspace_bytes + 1, kAlignment);
  const std::size_t expected_bytes = with_reference ? static_cast<std::size_t>(d_.count) * sizeof(double) : 0;
  memory_ = machine.allocate(static_cast<std::size_t>(sets_) * set_bytes + workspace_room + expected_bytes);
  std::byte* next = memory_.get();
  u64 seed = 0;
  for (Copies* operand : operands) {
    operand->data = next;
    operand->copies = sets_;
    next = address_of(*operand, sets_);
    if (operand != &d_) machine.fill({*operand, ++seed, workload.tf32 && (operand == &a_ || operand == &b_)});
  }
  workspace_ = next;
  if (!with_reference) return;

  expected_ = reinterpret_cast<double*>(next + workspace_room);
  if (d_.count == 0) return;
  machine.compute_reference({strided(unbound_.a, a_.data), strided(unbound_.b, b_.data),
                             strided(unbound_.epilogue.c, c_.data), strided(unbound_.epilogue.bias, bias_.data),
                             strided(unbound_.d, expected_), workload.m, workload.n, workload.k, workload.batch,
                             workload.alpha, workload.beta, workload.activation});
}

Views Operands::views(int set) const {
  Views views = unbound_;
  views.a.data = address_of(a_, set);
  views.b.data = address_of(b_, set);
  views.d.data = address_of(d_, set);
  if (views.epilogue.c) views.epilogue.c->data = address_of(c_, set);
  if (views.epilogue.bias) views.epilogue.bias->data = address_of(bias_, set);
  return views;
}

Launch Operands::gemm(Options options) const {
  options.stream = machine_.stream();
  options.workspace = workspace_;
  options.workspace_bytes = workspace_bytes_;
  return [this, options = std::move(options)](int set) {
    const Views operands = views(set);
    raddle::gemm(operands.a, operands.b, operands.d, operands.epilogue, options);
  };
}

std::optional<std::string> Operands::verify(const Work& work, SetRange sets, Rounding rounding) const {
  Copies result = d_;
  result.data = address_of(d_, sets.first);
  result.copies = sets.count;
  machine_.poison(result.data, static_cast<std::size_t>(sets.count) * pitch_bytes(result));
  machine_.poison(workspace_, workspace_bytes_);
  work();
  const Tally tally = machine_.compare({result, expected_, tolerance_for(workload_, rounding)});
  if (tally.wrong == 0) return std::nullopt;
  return describe(tally, result);
}

std::string Operands::describe(const Tally& tally, const Copies& result) const {
  const auto offset = static_cast<i64>(tally.last);
  const i64 index = offset % result.pitch;
  const i64 inner = index % (workload_.m * workload_.n);
  const bool by_rows = workload_.d.order == Order::row;
  u32 bits = 0;
  double expected = 0;
  machine_.read(&bits, static_cast<std::byte*>(result.data) + offset * size_of(result.type),
                static_cast<std::size_t>(size_of(result.type)));
  machine_.read(&expected, expected_ + index, sizeof expected);
  return fmt::format("{} of {} elements are wrong; the last, D[{},{},{}], is {:.9g} but should be {:.9g}", tally.wrong,
                     result.count * result.copies, index / (workload_.m * workload_.n),
                     by_rows ? inner / workload_.n : inner % workload_.m,
                     by_rows ? inner % workload_.n : inner / workload_.m, decode(result.type, bits), expected);
}

}  // namespace raddle::detail::cli
