// From the command line, its files of kernels and its test list to sweeps.
#include <boost/algorithm/string/trim.hpp>

#include "cli/input/sweep.hpp"
#include "cli/input/table.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

/// Those of --kernels and --kernels-file.
std::vector<std::string> kernel_patterns(const Flags& flags) {
  if (!flags.has("--kernels-file")) return flags.patterns("--kernels");
  std::string text = decoded(read_small_file(flags["--kernels-file"]));
  std::ranges::replace(text, '\n', ',');
  flags.require(text.find_first_not_of(", \t") != std::string::npos, "--kernels-file", "that holds no pattern");
  return Flags{{"--kernels-file", flags["--kernels"] + "," + text}}.patterns("--kernels-file");
}

/// One for each CUTLASS kernel, then one for our own patterns.
std::vector<Sweep> sweeps_of(const Flags& given) {
  const Operation& operation = parse_operation(given);
  const std::vector<std::string> patterns = kernel_patterns(given);
  const std::vector<std::string> ignored = given.patterns("--ignore-kernels");
  const auto is_ignored = [&](const std::string& name) { return matches_any(ignored, name, false); };
  const bool all_ignored = std::ranges::all_of(patterns, is_ignored);
  const Flags flags = given.with({{"--kernels", ""}, {"--kernels-file", ""}});
  std::vector<Sweep> sweeps;
  std::vector<std::string> ours;
  for (std::size_t problems = 0; const std::string& pattern : patterns) {
    const std::string name = boost::trim_copy_if(pattern, boost::is_any_of("*"));
    if (!name.starts_with("cutlass")) {
      ours.push_back(pattern);
      continue;
    }
    std::optional<Flags> applied = with_cutlass_kernel(flags, name);
    refuse_if(&operation != &kGemm, "--kernels has {}, which is not for {}", quoted_text(pattern), operation.name);
    if (!applied || (is_ignored(pattern) && !all_ignored)) continue;
    if (all_ignored) applied->set("--ignore-kernels", "*");  // so that the row says why nothing ran
    problems += sweeps.emplace_back(*applied).size;
    refuse_if(problems > kMaxProblems,
              "each CUTLASS kernel repeats the sweep, but a sweep may have at most {} problems", kMaxProblems);
  }
  if (patterns.empty() || !ours.empty()) sweeps.emplace_back(flags).choice.kernels = ours;
  refuse_if(sweeps.empty(), "no kernel in --kernels has the types and orders of --A, --B, --C and --D{}",
            flags.has("--fast_accum") ? ", and agrees with --fast_accum" : "");
  return sweeps;
}

}  // namespace

std::vector<Sweep> read_sweeps(const Flags& flags) {
  const std::string path = flags["--testlist-file"];
  if (path.empty()) return sweeps_of(flags);
  refuse_if(flags.has("--kernels") || flags.has("--kernels-file"),
            "--testlist-file names its own kernels, so it takes no --kernels or --kernels-file");
  constexpr std::size_t kMaxGroupsInAll = 4'000'000;  // every row's are held in memory
  std::vector<Sweep> all;
  std::size_t problems = 0;
  std::size_t groups = 0;
  const auto add = [&](const Flags& row) {
    for (const std::size_t before = problems; Sweep & sweep : sweeps_of(row)) {
      sweep.first_number = before + 1;
      problems = std::max(problems, before + sweep.size);
      groups += all.emplace_back(std::move(sweep)).listed.size();
    }
    refuse_if(problems > kMaxProblems, "a test list may have at most {} problems", kMaxProblems);
    refuse_if(groups > kMaxGroupsInAll, "a test list's rows may list at most {} groups in all", kMaxGroupsInAll);
    refuse_if(&parse_operation(row) != &parse_operation(all[0].flags),
              "--operation is not the first row's, but a test list may have only one");
  };
  const auto ignored = parse_file(path, [&](std::string_view bytes) { return read_testlist(bytes, flags, add); });
  if (!ignored.empty()) complain("{}: these columns are ignored: {}", path, joined(ignored, ", "));
  return all;
}

}  // namespace raddle::detail::cli
