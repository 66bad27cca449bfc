// The input is `profile`'s command line, a word to a line.
#include "cli/input/cutlass_flags.hpp"
#include "cli/input/cutlass_kernel.hpp"
#include "cli/input/moves.hpp"
#include "cli/input/named_flags.hpp"
#include "cli/input/sweep.hpp"
#include "cli/input/tags.hpp"
#include "cli/text/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

namespace {

constexpr std::size_t kMostProblemsToWalk = 16;

void parse(std::string_view input) {
  ProblemFlags problem;
  ChoiceFlags choice;
  std::string tags;
  std::string arch;
  for (const std::string_view given : split_exactly(input, '\n')) {
    const std::string word = translated_word(given).value_or("");
    const std::size_t equals = word.find('=');
    if (!word.starts_with("--") || equals == std::string::npos) continue;
    const std::string name = word.substr(2, equals - 2);
    std::string* const text = name == "tags" ? &tags : name == "arch" ? &arch : flag_named(name, problem, choice);
    if (text != nullptr) *text = word.substr(equals + 1);
  }
  problem.problem_sizes_file = "";  // the input must not choose a file to read

  parse_tags(tags);
  parse_arch(arch);
  if (is_move(problem)) return require(byte_count(parse_moves(problem, choice).back()) < 0x1p62, "sizes are in range");
  const Sweep sweep(problem, choice);
  require(sweep.size() > 0 && sweep.size() <= kMaxProblems, "a sweep keeps to its limit");
  for (std::size_t count = 1; count <= std::min(sweep.size(), kMostProblemsToWalk); ++count) {
    require(byte_count(sweep[sweep.size() - count]) < 0x1p62, "sizes are in range");
  }
  for (const std::string& pattern : sweep.choice(sweep.size() - 1).kernels) {
    const std::optional<CutlassKernel> kernel = parse_cutlass_kernel(pattern);
    if (const auto applied = kernel ? kernel->applied_to(problem) : std::nullopt) static_cast<void>(Sweep(*applied));
  }
}

}  // namespace

void fuzz(std::string_view input) {
  try {
    parse(input);
  } catch (const UsageError& error) {
    const std::string_view message = error.what();
    require(message.find("--") != std::string_view::npos || message.find("too large") != std::string_view::npos,
            "a refusal names its flag");
  }
}
