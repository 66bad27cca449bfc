#include "cli/input/named_flags.hpp"

#include <utility>

#include "cli/input/csv.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::pair<std::string_view, std::string ProblemFlags::*> kProblemFlags[] = {
    {"operation", &ProblemFlags::operation},
    {"gemm_kind", &ProblemFlags::gemm_kind},
    {"m", &ProblemFlags::m},
    {"n", &ProblemFlags::n},
    {"k", &ProblemFlags::k},
    {"batch_count", &ProblemFlags::batch_count},
    {"num_groups", &ProblemFlags::num_groups},
    {"problem_sizes", &ProblemFlags::problem_sizes},
    {"problem_sizes_file", &ProblemFlags::problem_sizes_file},
    {"a", &ProblemFlags::a},
    {"b", &ProblemFlags::b},
    {"c", &ProblemFlags::c},
    {"d", &ProblemFlags::d},
    {"alpha", &ProblemFlags::alpha},
    {"beta", &ProblemFlags::beta},
    {"bias", &ProblemFlags::bias},
    {"activation", &ProblemFlags::activation},
    {"dist", &ProblemFlags::dist},
    {"seed", &ProblemFlags::seed},
    {"recipe", &ProblemFlags::recipe},
    {"fast_accum", &ProblemFlags::fast_accum},
    {"output_scale", &ProblemFlags::output_scale},
    {"amax", &ProblemFlags::amax},
    {"group_size", &ProblemFlags::group_size},
    {"zero_points", &ProblemFlags::zero_points},
    {"block", &ProblemFlags::block}};

constexpr std::pair<std::string_view, std::string ChoiceFlags::*> kChoiceFlags[] = {
    {"kernels", &ChoiceFlags::kernels},
    {"split_k_mode", &ChoiceFlags::split_k_mode},
    {"split_k_slices", &ChoiceFlags::split_k_slices},
    {"raster_order", &ChoiceFlags::raster_order},
    {"swizzle_size", &ChoiceFlags::swizzle_size},
    {"sm_limit", &ChoiceFlags::sm_limit},
    {"batch_invariant", &ChoiceFlags::batch_invariant}};

}  // namespace

std::string* flag_named(std::string_view name, ProblemFlags& problem, ChoiceFlags& choice) {
  const std::string wanted = column_name(name);
  for (const auto& [known, field] : kProblemFlags) {
    if (known == wanted) return &(problem.*field);
  }
  for (const auto& [known, field] : kChoiceFlags) {
    if (known == wanted) return &(choice.*field);
  }
  for (const FilterColumn& column : filter_columns()) {
    if (column.name == wanted) return &choice.filters[column.name];
  }
  return nullptr;
}

}  // namespace raddle::detail::cli
