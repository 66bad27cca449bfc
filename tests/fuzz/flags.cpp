// The input is `profile`'s command line, a word to a line.
#include "cli/input/sweep.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

namespace {

constexpr std::size_t kMostProblemsToWalk = 16;

void parse(std::string_view input) {
  Flags flags;
  for (const std::string_view given : split(input, '\n')) {
    const std::string word = without_alias(given);
    const std::size_t equals = word.find('=');
    const Flag* const flag = std::ranges::find(kFlags, word.substr(0, equals), &Flag::name);
    // The input must not choose a file to read.
    if (equals == std::string::npos || flag == std::end(kFlags) || flag->value == "FILE") continue;
    flags.set(*flag, word.substr(equals + 1));
  }
  for (const Sweep& sweep : read_sweeps(flags)) {
    require(sweep.size > 0 && sweep.size <= kMaxProblems, "a sweep keeps to its limit");
    for (std::size_t count = 1; count <= std::min(sweep.size, kMostProblemsToWalk); ++count) {
      require(byte_count(sweep[sweep.size - count]) < 0x1p62, "sizes are in range");
    }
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
