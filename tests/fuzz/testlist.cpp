#include "cli/input/sweep.hpp"
#include "cli/text/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

void fuzz(std::string_view input) {
  try {
    read_testlist(input, {}, [](const Flags& flags) {
      if (flags.has("--problem-sizes-file")) return;  // the input must not choose a file to read
      require(Sweep(flags).size <= kMaxProblems, "a row keeps to the limit");
    });
  } catch (const UsageError& error) {
    const std::string_view message = error.what();
    require(message.starts_with("line ") && message.find(", column ") != std::string_view::npos,
            "a refusal names its line and column");
  }
}
