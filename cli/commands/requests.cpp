#include "cli/commands/requests.hpp"

#include <algorithm>

#include "cli/commands/report.hpp"
#include "cli/commands/selection.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

std::size_t Request::size() const {
  std::size_t longest = 0;
  for (const Sweep& sweep : sweeps) longest = std::max(longest, sweep.size());
  return longest;
}

Requests::Requests(const Flags& flags) : flags_(flags) {
  if (const std::string& path = flags.choice.testlist_file; !path.empty()) {
    if (!flags.choice.kernels.empty() || !flags.choice.kernels_file.empty()) {
      throw UsageError("--testlist-file names its own kernels, so it takes no --kernels or --kernels-file");
    }
    const std::vector<std::string>& ignored = testlist_.emplace(path, read_small_file(path)).ignored();
    if (!ignored.empty())
      complain(fmt::format("{}: these columns are ignored: {}", path, detail::joined(ignored, ", ")));
  }
  constexpr std::size_t kMaxListedGroups = 4'000'000;  // every row's are held in memory
  std::size_t problems = 0;
  std::size_t groups = 0;
  for_each([&](const ProblemFlags& problem, const ChoiceFlags& choice) {
    problems += plain_.emplace_back(plain_sweep(problem, choice)).size();
    if (problems > kMaxProblems) throw UsageError("a test list may have at most {} problems", kMaxProblems);
    groups += plain_.back().listed_groups();
    if (groups > kMaxListedGroups)
      throw UsageError("a test list's rows may list at most {} groups in all", kMaxListedGroups);
    if (plain_.back().grouped() != plain_.front().grouped()) {
      throw UsageError("--operation is not the first row's, but a test list may have only one");
    }
  });
}

bool Requests::narrows() const {
  return std::any_of(plain_.begin(), plain_.end(), [](const Sweep& sweep) { return sweep.narrows(); });
}

std::vector<Request> Requests::on(const Target& target) const {
  std::vector<Request> requests;
  for_each([&](const ProblemFlags& problem, const ChoiceFlags& choice) {
    requests.push_back({problem, with_cutlass_kernels(plain_[requests.size()], problem, choice, target)});
  });
  return requests;
}

void Requests::for_each(const Testlist::Use& use) const {
  if (testlist_) return testlist_->for_each(flags_.problem, flags_.choice, use);
  use(flags_.problem, flags_.choice);
}

}  // namespace raddle::detail::cli
