#include "cli/measure/operands.hpp"

#include "cli/measure/random_weight.hpp"

namespace raddle::detail::cli {

int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes) {
  // Well past the cache's size, since it need not evict the oldest line first. Each set costs a node in every graph.
  constexpr std::size_t kCachesToFill = 5;
  constexpr std::size_t kMaxSets = 512;
  const std::size_t sets = ceil_div(kCachesToFill * cache_bytes, std::max<std::size_t>(set_bytes, 1));
  return static_cast<int>(std::clamp<std::size_t>(sets, 1, kMaxSets));
}

Operands::Operands(Machine& host, Workload work, std::size_t workspace_bytes, bool with_reference)
    : machine(host), workload(std::move(work)) {
  constexpr std::size_t kAlignment = 1024;
  plans_of(workload, nullptr, {}, [&](const SketchedArray& asked) {
    Array& array = arrays.emplace_back(Array{asked, element_count(asked.view), set_bytes});
    for (std::size_t axis = 0; array.count > 0 && axis < static_cast<std::size_t>(asked.view.rank); ++axis) {
      array.count = std::max(array.count, asked.view.shape[axis] * asked.view.strides[axis]);
    }
    if (asked.packing) {
      array.view.dtype = DType::i8;
      array.count = static_cast<i64>(packed_bytes(*asked.packing));
    }
    set_bytes += round_up(array.bytes(), kAlignment);
    return asked.view;
  });
  // Only the reference and the baseline read a packed weight's expansion, so it pushes nothing out of the cache.
  sets.count = sets_to_rotate(set_bytes - (expands() ? arrays[Views::kB].bytes() : 0), machine.cache_bytes);
  const std::size_t all_sets = static_cast<std::size_t>(sets.count) * set_bytes;
  const std::size_t room = round_up(workspace_bytes, kAlignment);
  const i64 sums = with_reference && workload.is_gemm() ? arrays[Views::kD].count : 0;
  // It is one allocation, so that a problem that does not fit fails at once and says what it needs.
  memory_ = machine.allocate(all_sets + room + static_cast<std::size_t>(sums) * sizeof(double));
  workspace_ = {memory_.get() + all_sets, workspace_bytes};

  for (u64 number = 0; const Array& array : arrays)
    fill(array, static_cast<u64>(workload.data.seed) + (number++ << 32));
  for (std::size_t done = set_bytes; done < all_sets; done *= 2) {
    machine.copy(memory_.get() + done, memory_.get(), std::min(done, all_sets - done));
  }
  for (int set = 0; workload.grouped() && set < sets.count; ++set) {
    const std::vector<i64> table = table_contents(workload, views(set));
    machine.copy(views(set).table->data, table.data(), table.size() * sizeof(i64));
  }
  if (!with_reference) return;
  check_ = workload.is_gemm() ? gemm_reference(*this, reinterpret_cast<double*>(workspace_.data() + room))
                              : host_reference(*this);
}

void Operands::fill(const Array& array, u64 seed) const {
  const View target = view(array, 0);
  if (array.packing) {
    return fill_weight(machine, *array.packing, seed, target.data, expands() ? views(0).b : View());
  }
  if (array.choices > 0) {
    std::vector<i64> indices(static_cast<std::size_t>(array.count));
    for (i64 place = 0; i64 & index : indices) index = place++ % array.choices;
    return machine.copy(target.data, indices.data(), array.bytes());
  }
  // A GEMM's table and a packed weight's expansion are written with what they belong to.
  const auto place = static_cast<std::size_t>(&array - arrays.data());
  if (array.is_output() || array.content == Content::indices || (place == Views::kB && expands())) return;
  const Data& data = workload.data;
  FillJob job{target.data,
              target.dtype,
              array.count,
              seed,
              workload.tf32 && place <= Views::kB,
              array.content == Content::scales ? kScaleValues : data.distribution};
  if (place <= Views::kB || (place == Views::kC && workload.c)) job.density = data.densities[std::min(place, 2UL)];
  if (const auto last = static_cast<std::size_t>(target.rank - 1); target.rank >= 2) {
    job.line = target.shape[target.strides[last] == 1 ? last : last - 1];
    job.lines = target.shape[target.strides[last] == 1 ? last - 1 : last];
  }
  // A token's length is about 1, which keeps a layer's sums within the range of f16.
  if (workload.is_layer() && array.content == Content::tokens)
    job.from.spread /= std::sqrt(static_cast<float>(job.line));
  machine.fill(job);
}

View Operands::view(const Array& array, int set) const {
  View result = array.view;
  result.data = memory_.get() + static_cast<std::size_t>(set) * set_bytes + array.offset;
  result.device = machine.device;
  return result;
}

Placer Operands::placer(int set) const {
  return [this, set, next = arrays.begin()](const SketchedArray&) mutable { return view(*next++, set); };
}

Launch Operands::launch(Options options) const {
  options.stream = machine.stream;
  options.workspace = workspace_.data();
  options.workspace_bytes = workspace_.size();
  return [this, options](int set) { call_on(workload, placer(set), options); };
}

Verdict Operands::verify(const Work& work, SetRange range, Rounding rounding) const {
  for (const Array& array : arrays) {
    for (int set = range.first; array.is_output() && set < range.first + range.count; ++set) {
      machine.poison(view(array, set).data, array.bytes());
    }
  }
  machine.poison(workspace_.data(), workspace_.size());
  work();
  return check_(range, rounding);
}

}  // namespace raddle::detail::cli
