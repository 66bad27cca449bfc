#include "cli/commands/selection.hpp"

#include <boost/algorithm/string/replace.hpp>

#include "cli/commands/columns.hpp"
#include "cli/input/cutlass_kernel.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kMostStages = 12;
constexpr int kLeastStages = 2;

/// Automatic stages are those of the catalogue's kernel, if it has one, and otherwise as many as fit.
void settle_stages(Sweep& sweep, const Target& target) {
  const std::string pattern = sweep.flags()["--kernels"];
  if (pattern.find(kAnyStages) == std::string::npos) return;
  const auto with = [&](int stages) {
    return boost::replace_first_copy(pattern, kAnyStages, fmt::format("_s{}_", stages));
  };
  // Sizes have no say in which kernels exist.
  Workload workload = sweep[0];
  workload.m = workload.n = workload.k = 1024;
  workload.batch = 1;
  const auto most_stages = [&](const std::string& among) {
    try {
      const auto stages = [](const Candidate& candidate) { return candidate.kernel.stages; };
      return stages(std::ranges::max(target.matching(workload, {.options = {}, .kernels = {among}}), {}, stages));
    } catch (const Error&) {
      return 0;  // if no number of stages will do, the row gives the reason
    }
  };
  int stages = most_stages(pattern);
  for (int tried = kMostStages; stages == 0 && tried > kLeastStages; --tried) stages = most_stages(with(tried));
  sweep.select_kernels({with(std::max(stages, kLeastStages))});
}

/// Applies the filters, and remembers which of them stopped the kernels that came furthest.
class FilterSet {
 public:
  explicit FilterSet(const std::vector<Filter>& filters) : filters_(filters) {}

  /// Filters on other columns than these are left out.
  bool passes(const Cells& cells) {
    for (std::size_t index = 0; index < filters_.size(); ++index) {
      const auto cell = cells.find(filters_[index].column);
      if (cell == cells.end() || filters_[index].values.contains(cell->second.text)) continue;
      if (index > furthest_) seen_.clear();
      furthest_ = std::max(furthest_, index);
      if (index == furthest_) seen_.emplace(cell->second.text.size(), cell->second.text);
      return false;
    }
    return true;
  }

  [[nodiscard]] std::string why_none(const Choice& choice) const {
    if (seen_.empty()) return "--ignore-kernels leaves no kernel";
    std::vector<std::string> values;
    values.reserve(seen_.size());
    for (const auto& [length, value] : seen_) values.push_back(value);
    const Filter& filter = filters_[furthest_];
    const std::string among = choice.kernels.empty() ? "" : " that matches " + quoted_text(joined(choice.kernels, ","));
    return fmt::format("no kernel{} has --{}={}: {} have {} {}", among, filter.column, printable(filter.text),
                       furthest_ > 0 ? "those that the other filters leave" : "they", filter.column,
                       joined(values, ", "));
  }

 private:
  const std::vector<Filter>& filters_;
  std::size_t furthest_ = 0;
  std::set<std::pair<std::size_t, std::string>> seen_;  // the length first, so that numbers are in order
};

}  // namespace

void settle_cutlass_kernels(std::vector<Request>& requests, const Target& target) {
  for (Request& request : requests) {
    for (Sweep& sweep : std::span(request.sweeps).first(request.cutlass_sweeps)) settle_stages(sweep, target);
  }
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
    if (ignored || listed.contains(name) || !filters.passes(config_cells(candidate.kernel))) continue;
    Run run = target.forced_run(workload, choice, candidate);
    if (!filters.passes(launch_cells(*run.gemm_launch()))) continue;
    listed.insert(name);
    runs.push_back(std::move(run));
  }
  if (runs.empty()) throw Error(Error::Kind::no_kernel, filters.why_none(choice));
  return runs;
}

}  // namespace raddle::detail::cli
