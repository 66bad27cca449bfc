#include "cli/measure/sets.hpp"

#include <algorithm>

#include "cli/measure/call_operands.hpp"
#include "cli/measure/operands.hpp"

namespace raddle::detail::cli {

int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes) {
  // Well past the cache's size, since it need not evict the oldest line first. Each set costs a node in every graph.
  constexpr std::size_t kCachesToFill = 5;
  constexpr std::size_t kMaxSets = 512;
  const std::size_t sets = ceil_div(kCachesToFill * cache_bytes, std::max<std::size_t>(set_bytes, 1));
  return static_cast<int>(std::clamp<std::size_t>(sets, 1, kMaxSets));
}

Copies copies_of(const std::optional<ConstView>& view) {
  if (!view) return {};
  const i64 count = element_count(*view);
  return {.type = view->dtype, .count = count, .ld = round_up(count, kSetAlignment / size_of(view->dtype))};
}

std::size_t ld_bytes(const Copies& copies) { return static_cast<std::size_t>(copies.ld * size_of(copies.type)); }

std::byte* address_of(const Copies& copies, int set) {
  return static_cast<std::byte*>(copies.data) + static_cast<std::size_t>(set) * ld_bytes(copies);
}

void write_copies(Machine& machine, const Copies& copies, const void* values) {
  const auto bytes = static_cast<std::size_t>(copies.count * size_of(copies.type));
  for (int copy = 0; bytes != 0 && copy < copies.copies; ++copy) machine.write(address_of(copies, copy), values, bytes);
}

std::pair<i64, i64> memory_extents(const std::optional<ConstView>& view) {
  if (!view || view->rank < 2) return {1, 1};
  const auto last = static_cast<std::size_t>(view->rank - 1);
  const bool by_rows = view->strides[last] == 1;
  return {view->shape[by_rows ? last : last - 1], view->shape[by_rows ? last - 1 : last]};
}

std::byte* Sets::allocate(const std::vector<Copies*>& arrays, std::size_t extra_bytes, std::size_t idle_bytes) {
  std::size_t set_bytes = 0;
  for (const Copies* array : arrays) set_bytes += ld_bytes(*array);
  count_ = sets_to_rotate(set_bytes - idle_bytes, machine_.cache_bytes());
  const std::size_t workspace_room = round_up<std::size_t>(workspace_bytes_ + 1, kSetAlignment);
  memory_ = machine_.allocate(static_cast<std::size_t>(count_) * set_bytes + workspace_room + extra_bytes);
  std::byte* next = memory_.get();
  for (Copies* array : arrays) {
    array->data = next;
    array->copies = count_;
    next = address_of(*array, count_);
  }
  workspace_ = next;
  return next + workspace_room;
}

void Sets::poison(const Copies& array, SetRange sets) const {
  machine_.poison(address_of(array, sets.first), static_cast<std::size_t>(sets.count) * ld_bytes(array));
}

Options Sets::with_stream_and_workspace(Options options) const {
  options.stream = machine_.stream();
  options.workspace = workspace_;
  options.workspace_bytes = workspace_bytes_;
  return options;
}

std::unique_ptr<Sets> make_operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes,
                                    bool with_reference) {
  if (workload.is_gemm()) return std::make_unique<Operands>(machine, workload, workspace_bytes, with_reference);
  return std::make_unique<CallOperands>(machine, workload, workspace_bytes, with_reference);
}

}  // namespace raddle::detail::cli
