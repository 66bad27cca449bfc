#include "cli/input/sweep.hpp"

namespace raddle::detail::cli {
namespace {

/// cutlass_profiler's words and letters count too.
Schedule parse_schedule(const Flags& flags) {
  const std::string order = flags.word("--raster_order");
  Schedule schedule{flags.named("--split_k_mode", Split::automatic),
                    static_cast<int>(flags.integer("--split_k_slices")),
                    order == "m"   ? Raster::along_m
                    : order == "n" ? Raster::along_n
                                   : Raster::automatic,
                    static_cast<int>(flags.integer("--swizzle_size"))};
  if (!has_word("m n h heuristic", order)) schedule.raster = flags.named("--raster_order", Raster::automatic);
  // That is its way to say "no split".
  const bool counts_slices = schedule.split == Split::serial || schedule.split == Split::parallel;
  if (counts_slices && schedule.slices == 1) schedule.split = Split::none;
  return schedule;
}

Filter parse_filter(const Flags& flags, const Flag& flag) {
  Filter filter{flag.name.substr(2), flags[flag], {}};
  if (flag.value == "LIST") {
    for (const i64 number : parse_extents(flag.name, filter.text)) filter.values.insert(std::to_string(number));
    return filter;
  }
  for (const std::string& word : flags.patterns(flag)) {
    filter.values.insert(flag.value == "NAMES" ? lower_case(word) : Text(Flags{{flag, word}}.boolean(flag)).text);
  }
  return filter;
}

}  // namespace

Choice parse_choice(const Flags& flags) {
  Choice choice{{.sm_limit = static_cast<int>(flags.integer("--sm_limit")),
                 .batch_invariant = flags.boolean("--batch_invariant"),
                 .schedule = parse_schedule(flags)},
                flags.patterns("--kernels"),
                flags.patterns("--ignore-kernels")};
  for (const auto& [flag, text] : flags.given) {
    if (flag->role == kFilter) choice.filters.push_back(parse_filter(flags, *flag));
  }
  return choice;
}

Sweep::Sweep(Flags given) : flags(std::move(given)) {
  parse_operation(flags);
  listed = parse_listed_groups(flags);
  std::vector<std::string> lists;
  for (const auto& [flag, text] : flags.given) {
    if (flag->role != kWords && flag->role != kNumbers) continue;
    Axis& axis = axes.emplace_back(Axis{flag});
    if (flag->role == kNumbers) axis.numbers = parse_extents(flag->name, text);
    for (const i64 number : axis.numbers) axis.values.push_back(std::to_string(number));
    for (const std::string_view item : flag->role == kWords ? split(text, ',') : Words())
      axis.values.emplace_back(item);
    flags.require(std::ranges::count(axis.values, "") == 0, *flag, "no item of a list may be empty");
    if (axis.values.size() > 1) lists.push_back(fmt::format("{} has {} values", flag->name, axis.values.size()));
    size *= axis.values.size();
    refuse_if(size > kMaxProblems, "{}, but a sweep may have at most {} problems", joined(lists, " and "),
              kMaxProblems);
  }
  choice = parse_choice(flags_at(0));
  if (!listed.empty()) check_size((*this)[0]);
  std::vector<std::size_t> ends = corners(false);
  if (const auto greatest = corners(true); greatest != ends) ends.insert(ends.end(), greatest.begin(), greatest.end());
  for (const std::size_t index : ends) {
    const Flags corner = flags_at(index);
    parse_as_batch(corner, listed);
    forces_schedule |= parse_schedule(corner) != Schedule{};
  }
  // It alone is bounded by another number, which is --num_groups.
  if (flags.has("--top_k")) parse_as_batch(flags_at(corners(false, "--top_k").front()), listed);
}

Flags Sweep::flags_at(std::size_t index) const {
  Flags single = flags;
  for (const Axis& axis : axes) {
    single.set(*axis.flag, axis.values[index % axis.values.size()]);
    index /= axis.values.size();
  }
  return single;
}

Choice Sweep::choice_at(std::size_t index) const {
  Choice own = choice;
  own.options.schedule = parse_schedule(flags_at(index));
  return own;
}

std::vector<std::size_t> Sweep::corners(bool greatest, std::string_view opposite) const {
  std::vector<std::size_t> indices{0};
  for (std::size_t stride = 1; const auto& [flag, values, numbers] : axes) {
    const bool is_high = greatest != (flag->name == opposite);
    const auto extreme = is_high ? std::ranges::max_element(numbers) : std::ranges::min_element(numbers);
    const auto first = static_cast<std::size_t>(extreme - numbers.begin());
    const std::vector<std::size_t> faster = std::exchange(indices, {});
    for (std::size_t place = first; place < (numbers.empty() ? values.size() : first + 1); ++place) {
      for (const std::size_t index : faster) indices.push_back(index + place * stride);
    }
    stride *= values.size();
  }
  return indices;
}

}  // namespace raddle::detail::cli
