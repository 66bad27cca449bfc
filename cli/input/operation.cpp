#include "cli/input/operation.hpp"

#include <algorithm>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

std::string operation_of(const ProblemFlags& flags) { return lower_case(trim(flags.operation)); }

void refuse_flags_but(const ProblemFlags& flags, const ChoiceFlags& choice,
                      std::initializer_list<std::string_view> taken) {
  const std::string operation = operation_of(flags);
  const auto refuse = [&](std::initializer_list<std::pair<std::string_view, std::string_view>> given) {
    for (const auto& [flag, text] : given) {
      if (text.empty() || std::ranges::find(taken, flag) != taken.end()) continue;
      throw UsageError("--{} is {}, but --operation={} takes no such flag", flag, quoted_text(text), operation);
    }
  };
  refuse({{"k", flags.k},
          {"batch_count", flags.batch_count},
          {"num_groups", flags.num_groups},
          {"problem-sizes", flags.problem_sizes},
          {"problem-sizes-file", flags.problem_sizes_file},
          {"gemm_kind", flags.gemm_kind},
          {"B", flags.b},
          {"C", flags.c},
          {"D", flags.d},
          {"block", flags.block},
          {"top_k", flags.top_k},
          {"alpha", flags.alpha},
          {"beta", flags.beta},
          {"bias", flags.bias},
          {"activation", flags.activation},
          {"recipe", flags.recipe},
          {"fast_accum", flags.fast_accum},
          {"output_scale", flags.output_scale},
          {"amax", flags.amax},
          {"group_size", flags.group_size},
          {"zero_points", flags.zero_points},
          {"kernels", choice.kernels},
          {"kernels-file", choice.kernels_file},
          {"testlist-file", choice.testlist_file},
          {"ignore-kernels", choice.ignore_kernels},
          {"split_k_mode", choice.split_k_mode},
          {"split_k_slices", choice.split_k_slices},
          {"raster_order", choice.raster_order},
          {"swizzle_size", choice.swizzle_size},
          {"batch_invariant", choice.batch_invariant}});
  for (const auto& [column, text] : choice.filters) refuse({{column, text}});
}

}  // namespace raddle::detail::cli
