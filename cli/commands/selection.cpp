#include "cli/commands/selection.hpp"

#include <algorithm>
#include <set>

#include "cli/commands/kernel_columns.hpp"
#include "cli/input/cutlass_kernel.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kMostStages = 12;
constexpr int kLeastStages = 2;

/// Automatic stages are those of the catalogue's kernel, if it has one, and otherwise as many as fit.
std::string equivalent_pattern(const CutlassKernel& kernel, const ProblemFlags& flags, const Target& target) {
  if (kernel.stages != 0) return kernel.pattern(std::to_string(kernel.stages));
  // Sizes have no say in which kernels exist.
  Workload workload = Sweep(flags)[0];
  workload.m = workload.n = workload.k = 1024;
  workload.batch = 1;
  const auto most_stages = [&](std::string_view stages) {
    int most = 0;
    try {
      for (const Candidate& found : target.matching(workload, {.options = {}, .kernels = {kernel.pattern(stages)}})) {
        most = std::max(most, found.kernel.stages);
      }
    } catch (const Error&) {
      return 0;  // if no number of stages will do, the row gives the reason
    }
    return most;
  };
  int stages = most_stages("*");
  for (int tried = kMostStages; stages == 0 && tried > kLeastStages; --tried) {
    stages = most_stages(std::to_string(tried));
  }
  return kernel.pattern(std::to_string(std::max(stages, kLeastStages)));
}

/// Applies the filters, and remembers which of them stopped the kernels that came furthest.
class FilterSet {
 public:
  explicit FilterSet(const std::vector<Filter>& filters) : filters_(filters) {}

  /// Filters on other columns than these are left out.
  bool passes(const Record& columns) {
    for (std::size_t index = 0; index < filters_.size(); ++index) {
      for (const auto& [name, value] : columns) {
        if (name != filters_[index].column || filters_[index].values.contains(value)) continue;
        if (index > furthest_) seen_.clear();
        furthest_ = std::max(furthest_, index);
        if (index == furthest_) seen_.emplace(value.size(), value);
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] std::string why_none(const Choice& choice) const {
    if (seen_.empty()) return "--ignore-kernels leaves no kernel";
    std::vector<std::string> values;
    values.reserve(seen_.size());
    for (const auto& [length, value] : seen_) values.push_back(value);
    const Filter& filter = filters_[furthest_];
    const std::string among =
        choice.kernels.empty() ? "" : " that matches " + quoted_text(detail::joined(choice.kernels, ","));
    return fmt::format("no kernel{} has --{}={}: {} have {} {}", among, filter.column, printable(filter.text),
                       furthest_ > 0 ? "those that the other filters leave" : "they", filter.column,
                       detail::joined(values, ", "));
  }

 private:
  const std::vector<Filter>& filters_;
  std::size_t furthest_ = 0;
  std::set<std::pair<std::size_t, std::string>> seen_;  // the length first, so that numbers are in order
};

}  // namespace

Sweep plain_sweep(ProblemFlags problem, ChoiceFlags choice) {
  const std::vector<std::string> patterns = kernel_patterns(choice);
  choice.kernels = detail::joined(patterns, ",");
  choice.kernels_file = "";  // a pipe can be read only once
  // Only the name may say that the inputs are fp8.
  if (std::any_of(patterns.begin(), patterns.end(), parse_cutlass_kernel)) problem.drop_fp8();
  return Sweep(problem, choice);
}

std::vector<Sweep> with_cutlass_kernels(const Sweep& plain, const ProblemFlags& flags, ChoiceFlags base,
                                        const Target& target) {
  const Choice asked = plain.choice(0);
  const std::vector<std::string>& patterns = asked.kernels;
  const auto ignored = [&asked](const std::string& name) {
    return !asked.ignored.empty() && matches_any(asked.ignored, name);
  };
  const bool all_ignored = std::all_of(patterns.begin(), patterns.end(), ignored);
  std::vector<std::string> ours;
  std::vector<Sweep> sweeps;
  std::size_t problems = 0;
  base.kernels_file = "";
  for (const std::string& pattern : patterns) {
    const std::optional<CutlassKernel> kernel = parse_cutlass_kernel(pattern);
    if (!kernel) {
      ours.push_back(pattern);
      continue;
    }
    if (plain.grouped()) throw UsageError("--kernels has {}, which is not for grouped_gemm", quoted_text(pattern));
    if (ignored(pattern) && !all_ignored) continue;
    const std::optional<ProblemFlags> problem = kernel->applied_to(flags);
    if (!problem) continue;
    ChoiceFlags choice = base;
    if (all_ignored) choice.ignore_kernels = "*";  // so that the row says why nothing ran
    choice.kernels = equivalent_pattern(*kernel, *problem, target);
    if (choice.split_k_mode.empty() && (choice.split_k_slices.empty() || choice.split_k_slices == "1")) {
      choice.split_k_mode = kernel->stream_k ? "stream_k" : "none";
    }
    problems += sweeps.emplace_back(*problem, choice).size();
    if (problems > kMaxProblems) {
      throw UsageError("each CUTLASS kernel repeats the sweep, but a sweep may have at most {} problems", kMaxProblems);
    }
  }
  if (ours.size() == patterns.size()) return {plain};
  base.kernels = detail::joined(ours, ",");
  if (!ours.empty()) sweeps.emplace_back(flags, base);
  if (sweeps.empty())
    throw UsageError("no kernel in --kernels has the types and orders of --A, --B, --C and --D{}",
                     flags.fast_accum.empty() ? "" : ", and agrees with --fast_accum");
  return sweeps;
}

std::vector<Run> selected_runs(const Target& target, const Workload& workload, const Choice& choice) {
  if (!choice.selects_kernels()) return {target.best_run(workload, choice)};
  Choice wide = choice;
  if (wide.kernels.empty()) wide.kernels = {"*"};
  const std::vector<Candidate> candidates = target.matching(workload, wide);
  if (candidates.empty()) return {target.best_run(workload, choice)};  // D is empty

  FilterSet filters(choice.filters);
  std::set<std::string> listed;
  std::vector<Run> runs;
  for (const Candidate& candidate : candidates) {
    const std::string name = kernel_name(candidate.kernel);
    const bool ignored = !choice.ignored.empty() && matches_any(choice.ignored, name);
    if (ignored || listed.contains(name) || !filters.passes(config_columns(candidate.kernel))) continue;
    Run run = target.forced_run(workload, choice, candidate);
    if (!filters.passes(launch_columns(*run.gemm_launch()))) continue;
    listed.insert(name);
    runs.push_back(std::move(run));
  }
  if (runs.empty()) throw Error(Error::Kind::no_kernel, filters.why_none(choice));
  return runs;
}

}  // namespace raddle::detail::cli
