#include "cli/input/testlist.hpp"

#include "cli/input/sweep.hpp"
#include "cli/text/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

void fuzz(std::string_view input) {
  try {
    Testlist("list", input).for_each({}, {}, [](const ProblemFlags& problem, const ChoiceFlags& choice) {
      if (!problem.problem_sizes_file.empty()) return;  // the input must not choose a file to read
      require(Sweep(problem, choice).size() <= kMaxProblems, "a row keeps to the limit");
    });
  } catch (const UsageError& error) {
    const std::string_view message = error.what();
    require(message.starts_with("list: line ") && message.find(", column ") != std::string_view::npos,
            "a refusal names its line and column");
  }
}
