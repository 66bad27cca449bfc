// The input is `profile`'s command line, a word to a line.
#include <map>

#include "cli/input/cutlass_flags.hpp"
#include "cli/input/cutlass_kernel.hpp"
#include "cli/input/moves.hpp"
#include "cli/input/sweep.hpp"
#include "cli/input/tags.hpp"
#include "cli/input/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace raddle::detail::cli;

namespace {

constexpr std::size_t kMostProblemsToWalk = 16;

void parse(std::string_view input) {
  ProblemFlags problem;
  ChoiceFlags choice;
  std::string tags;
  std::string arch;
  const std::map<std::string_view, std::string*> fields{{"--operation", &problem.operation},
                                                        {"--m", &problem.m},
                                                        {"--n", &problem.n},
                                                        {"--k", &problem.k},
                                                        {"--batch_count", &problem.batch_count},
                                                        {"--num_groups", &problem.num_groups},
                                                        {"--problem-sizes", &problem.problem_sizes},
                                                        {"--A", &problem.a},
                                                        {"--B", &problem.b},
                                                        {"--C", &problem.c},
                                                        {"--D", &problem.d},
                                                        {"--alpha", &problem.alpha},
                                                        {"--beta", &problem.beta},
                                                        {"--bias", &problem.bias},
                                                        {"--dist", &problem.dist},
                                                        {"--recipe", &problem.recipe},
                                                        {"--fast_accum", &problem.fast_accum},
                                                        {"--output_scale", &problem.output_scale},
                                                        {"--amax", &problem.amax},
                                                        {"--block", &problem.block},
                                                        {"--kernels", &choice.kernels},
                                                        {"--split_k_mode", &choice.split_k_mode},
                                                        {"--split_k_slices", &choice.split_k_slices},
                                                        {"--raster_order", &choice.raster_order},
                                                        {"--cta_m", &choice.filters["cta_m"]},
                                                        {"--use_pdl", &choice.filters["use_pdl"]},
                                                        {"--tags", &tags},
                                                        {"--arch", &arch}};
  for (const std::string_view given : split_exactly(input, '\n')) {
    const std::string word = translated_word(given).value_or("");
    const std::size_t equals = word.find('=');
    const auto field = fields.find(std::string_view(word).substr(0, equals));
    if (field != fields.end() && equals != std::string::npos) *field->second = word.substr(equals + 1);
  }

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
