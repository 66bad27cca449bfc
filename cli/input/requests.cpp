#include "cli/input/requests.hpp"

#include "cli/input/cutlass_kernel.hpp"
#include "cli/input/testlist.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

/// Those of --kernels and --kernels-file.
std::vector<std::string> kernel_patterns(const Flags& flags) {
  if (!flags.has("--kernels-file")) return flags.patterns("--kernels");
  std::string text = decoded(read_small_file(flags["--kernels-file"]));
  std::ranges::replace(text, '\n', ',');
  if (text.find_first_not_of(", \t") == std::string::npos) flags.refuse("--kernels-file", "that holds no pattern");
  return Flags{{"--kernels-file", flags["--kernels"] + "," + text}}.patterns("--kernels-file");
}

Request parse_request(const Flags& given) {
  const Operation& operation = parse_operation(given);
  const std::vector<std::string> patterns = kernel_patterns(given);
  const std::vector<std::string> ignored = given.patterns("--ignore-kernels");
  const auto is_ignored = [&](const std::string& name) { return !ignored.empty() && matches_any(ignored, name); };
  const bool all_ignored = std::ranges::all_of(patterns, is_ignored);
  const Flags flags = given.with({{"--kernels", ""}, {"--kernels-file", ""}});

  Request request;
  std::vector<std::string> ours;
  std::size_t problems = 0;
  for (const std::string& pattern : patterns) {
    if (!is_cutlass_name(pattern)) {
      ours.push_back(pattern);
      continue;
    }
    std::optional<Flags> applied = with_cutlass_kernel(flags, pattern);
    if (&operation != &kGemm)
      throw UsageError("--kernels has {}, which is not for {}", quoted_text(pattern), operation.name);
    if (!applied || (is_ignored(pattern) && !all_ignored)) continue;
    if (all_ignored) applied->set("--ignore-kernels", "*");  // so that the row says why nothing ran
    problems += request.sweeps.emplace_back(*applied).size();
    if (problems <= kMaxProblems) continue;
    throw UsageError("each CUTLASS kernel repeats the sweep, but a sweep may have at most {} problems", kMaxProblems);
  }
  request.cutlass_sweeps = request.sweeps.size();
  if (patterns.empty() || !ours.empty()) request.sweeps.emplace_back(flags).select_kernels(ours);
  for (const Sweep& sweep : request.sweeps) request.size = std::max(request.size, sweep.size());
  if (!request.sweeps.empty()) return request;
  throw UsageError("no kernel in --kernels has the types and orders of --A, --B, --C and --D{}",
                   flags.has("--fast_accum") ? ", and agrees with --fast_accum" : "");
}

}  // namespace

std::vector<Request> read_requests(const Flags& flags) {
  const std::string path = flags["--testlist-file"];
  if (path.empty()) return {parse_request(flags)};
  if (flags.has("--kernels") || flags.has("--kernels-file")) {
    throw UsageError("--testlist-file names its own kernels, so it takes no --kernels or --kernels-file");
  }
  constexpr std::size_t kMaxGroupsInAll = 4'000'000;  // every row's are held in memory
  std::vector<Request> requests;
  std::size_t problems = 0;
  std::size_t groups = 0;
  const auto add = [&](const Flags& row) {
    problems += requests.emplace_back(parse_request(row)).size;
    groups += requests.back().sweeps[0].listed_groups();
    if (problems > kMaxProblems) throw UsageError("a test list may have at most {} problems", kMaxProblems);
    if (groups > kMaxGroupsInAll)
      throw UsageError("a test list's rows may list at most {} groups in all", kMaxGroupsInAll);
    if (&parse_operation(row) == &parse_operation(requests[0].sweeps[0].flags())) return;
    throw UsageError("--operation is not the first row's, but a test list may have only one");
  };
  try {
    const std::vector<std::string> ignored = read_testlist(read_small_file(path), flags, add);
    if (!ignored.empty()) complain(fmt::format("{}: these columns are ignored: {}", path, joined(ignored, ", ")));
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path, error.what());
  }
  return requests;
}

bool narrows(const std::vector<Request>& requests) {
  return std::ranges::any_of(requests,
                             [](const Request& each) { return std::ranges::any_of(each.sweeps, &Sweep::narrows); });
}

}  // namespace raddle::detail::cli
