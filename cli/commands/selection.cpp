// From --kernels and the filters to the kernels that run.
#include <boost/algorithm/string/replace.hpp>

#include "cli/commands/columns.hpp"

namespace raddle::detail::cli {

// They are those of the catalogue's kernel, if it has one, and otherwise as many as fit.
void Target::settle_stages(std::vector<Sweep>& sweeps) const {
  constexpr int kMostStages = 12;
  constexpr int kLeastStages = 2;
  for (Sweep& sweep : sweeps) {
    const std::string pattern = sweep.flags["--kernels"];
    if (pattern.find(kAnyStages) == std::string::npos) continue;
    const auto with = [&](int stages) {
      return boost::replace_first_copy(pattern, kAnyStages, fmt::format("_s{}_", stages));
    };
    // Sizes have no say in which kernels exist.
    const Workload workload =
        parse_workload(sweep.flags_at(0).with({{"--m", ""}, {"--n", ""}, {"--k", ""}, {"--batch_count", ""}}));
    const auto most_stages = [&](const std::string& among) {
      try {
        const auto stages = [](const Candidate& candidate) { return candidate.kernel.stages; };
        return stages(std::ranges::max(matching(workload, {.options = {}, .kernels = {among}}), {}, stages));
      } catch (const Error&) {
        return 0;  // if no number of stages will do, the row gives the reason
      }
    };
    int stages = most_stages(pattern);
    for (int tried = kMostStages; stages == 0 && tried > kLeastStages; --tried) stages = most_stages(with(tried));
    sweep.choice.kernels = {with(std::max(stages, kLeastStages))};
  }
}

std::vector<Run> Target::selected_runs(const Workload& workload, const Choice& choice) const {
  Choice wide = choice;
  if (wide.kernels.empty()) wide.kernels = {"*"};
  const auto candidates = choice.selects_kernels() ? matching(workload, wide) : std::vector<Candidate>();
  if (candidates.empty()) return {best_run(workload, choice)};  // then too if D is empty

  // The values that each filter has stopped, the shortest first, so that numbers are in order.
  std::map<const Filter*, std::set<std::pair<std::size_t, std::string>>> stopped;
  const auto passes = [&](const Cells& cells) {
    return std::ranges::all_of(choice.filters, [&](const Filter& filter) {
      const auto cell = cells.find(filter.column);
      if (cell == cells.end() || filter.values.contains(cell->second.text)) return true;
      stopped[&filter].emplace(cell->second.text.size(), cell->second.text);
      return false;
    });
  };
  std::set<std::string> listed;
  std::vector<Run> runs;
  for (const Candidate& candidate : candidates) {
    const std::string name = kernel_name(candidate.kernel);
    if (matches_any(choice.ignored, name, false) || listed.contains(name) || !passes(config_cells(candidate.kernel)))
      continue;
    Run run = forced_run(workload, choice, candidate);
    if (passes(launch_cells(*run.gemm_launch()))) listed.insert(runs.emplace_back(std::move(run)).kernel);
  }
  if (!runs.empty()) return runs;
  if (stopped.empty()) throw Error(Error::Kind::no_kernel, "--ignore-kernels leaves no kernel");
  const auto& [filter, seen] = *stopped.rbegin();
  std::string values;
  for (const auto& [length, value] : seen) values += (values.empty() ? "" : ", ") + value;
  const std::string among = choice.kernels.empty() ? "" : " that matches " + quoted_text(joined(choice.kernels, ","));
  throw Error(Error::Kind::no_kernel,
              fmt::format("no kernel{} has --{}={}: {} have {} {}", among, filter->column, printable(filter->text),
                          filter == choice.filters.data() ? "they" : "those that the other filters leave",
                          filter->column, values));
}

}  // namespace raddle::detail::cli
