#include "cli/input/sweep.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "cli/input/groups.hpp"
#include "cli/input/lists.hpp"
#include "cli/input/operation.hpp"
#include "cli/input/problem_sizes.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kOneWay =
    "give the sizes in one way: --problem-sizes, --problem-sizes-file, or --m --n --k --num_groups";

/// Whether --operation is grouped_gemm. Refuses the size flags that do not go with it, or with each other.
bool parse_operation(const ProblemFlags& flags) {
  const std::string name = operation_of(flags);
  const bool grouped = name == "grouped_gemm" || name == "groupedgemm";
  if (!grouped && name != "gemm" && !flags.operation.empty()) {
    throw UsageError(
        "--operation is {}, but must be gemm or grouped_gemm. profile, explain and warm also take transpose and "
        "quantize, and the last two take linear, moe_experts, gated_mlp and linear_cross_entropy, each also with "
        "_backward",
        quoted_text(flags.operation));
  }
  if (!flags.top_k.empty()) throw UsageError("--top_k is for --operation=moe_experts");
  if (!flags.block.empty()) throw UsageError("--block is for --operation=quantize: a product takes --recipe");
  if (!grouped && (flags.lists_sizes() || !flags.num_groups.empty())) {
    throw UsageError("--problem-sizes, --problem-sizes-file and --num_groups need --operation=grouped_gemm");
  }
  if (grouped && !flags.batch_count.empty()) {
    throw UsageError("--batch_count is for --operation=gemm: grouped_gemm takes --num_groups");
  }
  const std::string kind = lower_case(trim(flags.gemm_kind));
  if (!flags.gemm_kind.empty() && (grouped ? kind != "grouped" : kind != "universal" && kind != "gemm")) {
    throw UsageError("--gemm_kind is {}, but must be universal for gemm, and grouped for grouped_gemm",
                     quoted_text(flags.gemm_kind));
  }
  if (!flags.problem_sizes.empty() && !flags.problem_sizes_file.empty()) throw UsageError("{}", kOneWay);
  return grouped;
}

std::vector<std::int64_t> parse_group_counts(std::string_view text) {
  std::vector<std::int64_t> counts = parse_extents("--num_groups", text, 1);
  for (const std::int64_t count : counts) {
    if (count < 1 || count > kMaxGroups) {
      throw UsageError("--num_groups has {}, but each value must be from 1 to {}", count, kMaxGroups);
    }
  }
  return counts;
}

/// A row of `profile` has the sizes that its groups share beside their list, so those may be given if they agree.
std::vector<Shape> parse_listed(const ProblemFlags& flags) {
  if (!flags.lists_sizes()) return {};
  std::vector<Shape> groups = flags.problem_sizes.empty() ? read_problem_sizes(flags.problem_sizes_file)
                                                          : parse_problem_sizes(flags.problem_sizes);
  const auto agrees = [&groups](const std::string& text, std::int64_t Shape::*size) {
    return text.empty() || (all_share(groups, size) && to_integer(text) == groups.front().*size);
  };
  if (!agrees(flags.m, &Shape::m) || !agrees(flags.n, &Shape::n) || !agrees(flags.k, &Shape::k) ||
      (!flags.num_groups.empty() && to_integer(flags.num_groups) != std::ssize(groups))) {
    throw UsageError("{}", kOneWay);
  }
  return groups;
}

}  // namespace

Sweep::Sweep(const ProblemFlags& flags, const ChoiceFlags& choice)
    : grouped_(parse_operation(flags)), listed_(parse_listed(flags)) {
  Census census;
  const auto add_sizes = [&](Axis axis, std::string_view flag, const std::string& text, std::int64_t fallback) {
    extents_[axis] = axis == kGroups ? parse_group_counts(text) : parse_extents(flag, text, fallback);
    lengths_[axis] = census.add(flag, extents_[axis].size());
  };
  add_sizes(kM, "--m", flags.m, kDefaultExtent);
  add_sizes(kN, "--n", flags.n, kDefaultExtent);
  add_sizes(kK, "--k", flags.k, kDefaultExtent);
  add_sizes(kGroups, "--num_groups", flags.num_groups, 1);
  add_sizes(kBatch, "--batch_count", flags.batch_count, 1);

  Lists types(flags, census);
  types.add_words("--A", &ProblemFlags::a);
  types.add_words("--B", &ProblemFlags::b);
  types.add_words("--C", &ProblemFlags::c);
  types.add_words("--D", &ProblemFlags::d);
  types.add_words("--alpha", &ProblemFlags::alpha);
  types.add_words("--beta", &ProblemFlags::beta);
  types.add_words("--bias", &ProblemFlags::bias);
  types.add_words("--activation", &ProblemFlags::activation);
  types.add_words("--recipe", &ProblemFlags::recipe);
  types.add_words("--fast_accum", &ProblemFlags::fast_accum);
  types.add_words("--output_scale", &ProblemFlags::output_scale);
  types.add_words("--amax", &ProblemFlags::amax);
  types.add_packing();
  Lists splits(choice, census);
  splits.add_words("--split_k_mode", &ChoiceFlags::split_k_mode);
  splits.add_numbers("--split_k_slices", &ChoiceFlags::split_k_slices);
  Lists rasters(choice, census);
  rasters.add_words("--raster_order", &ChoiceFlags::raster_order);
  rasters.add_numbers("--swizzle_size", &ChoiceFlags::swizzle_size);

  size_ = census.problems();
  lengths_[kTypes] = types.size();
  lengths_[kSplit] = splits.size();
  lengths_[kRaster] = rasters.size();
  types_ = types.parsed(parse_types, flags);
  if (std::ranges::any_of(types_, [](const Workload& each) { return each.packing.has_value(); })) {
    refuse_beside_packed(flags, grouped_, "--operation", flags.operation, "has groups only in moe_experts");
    const bool batched = std::ranges::any_of(extents_[kBatch], [](std::int64_t count) { return count != 1; });
    refuse_beside_packed(flags, batched, "--batch_count", flags.batch_count, "takes no batch");
  }
  splits_ = splits.parsed(parse_schedule, {});
  rasters_ = rasters.parsed(parse_schedule, {});
  ChoiceFlags unscheduled = choice;
  unscheduled.split_k_mode = unscheduled.split_k_slices = unscheduled.raster_order = unscheduled.swizzle_size = "";
  choice_ = parse_choice(unscheduled);

  const auto most = [this](Axis axis) { return *std::max_element(extents_[axis].begin(), extents_[axis].end()); };
  check_size(listed_.empty()
                 ? Workload{.m = most(kM), .n = most(kN), .k = most(kK), .batch = most(kBatch) * most(kGroups)}
                 : (*this)[0]);
}

Workload Sweep::operator[](std::size_t index) const {
  Workload workload = as_batch(index);
  if (!listed_.empty()) return with_groups(workload, form_for(listed_), listed_);
  if (!grouped_) return workload;
  const Shape shape{workload.m, workload.n, workload.k};
  return with_groups(workload, Form::rows, std::vector(static_cast<std::size_t>(workload.batch), shape));
}

Choice Sweep::choice(std::size_t index) const {
  const Schedule& split = splits_[place(index, kSplit)];
  const Schedule& raster = rasters_[place(index, kRaster)];
  Choice choice = choice_;
  choice.options.schedule = {split.split, split.slices, raster.raster, raster.raster_group};
  return choice;
}

std::vector<std::size_t> Sweep::firsts_of_types() const {
  std::vector<std::size_t> indices;
  indices.reserve(types_.size());
  for (std::size_t number = 0; number < types_.size(); ++number) indices.push_back(number * stride(kTypes));
  return indices;
}

bool Sweep::narrows() const {
  const auto forces = [](const std::vector<Schedule>& schedules) {
    return std::count(schedules.begin(), schedules.end(), Schedule{}) < std::ssize(schedules);
  };
  return choice_.narrows() || forces(splits_) || forces(rasters_);
}

std::size_t Sweep::stride(Axis axis) const {
  return std::accumulate(lengths_.begin(), lengths_.begin() + axis, std::size_t{1}, std::multiplies());
}

Workload Sweep::as_batch(std::size_t index) const {
  const auto size = [&](Axis axis) { return extents_[axis][place(index, axis)]; };
  Workload workload = types_[place(index, kTypes)];
  workload.m = size(kM);
  workload.n = size(kN);
  workload.k = size(kK);
  workload.batch = size(grouped_ ? kGroups : kBatch);
  return workload;
}

}  // namespace raddle::detail::cli
