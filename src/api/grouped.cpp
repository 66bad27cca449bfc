#include "raddle/grouped.hpp"

#include "src/api/steps_for.hpp"
#include "src/plan/validate_groups.hpp"

namespace raddle {
namespace {

using detail::Purpose;

template <class Work>
auto as_grouped(const Work& work) {
  return detail::refusing_as("grouped_gemm", work);
}

}  // namespace

void grouped_gemm(const ConstView& a, const ConstView& b, const View& d, const Groups& groups, const Epilogue& epilogue,
                  const Options& options) {
  as_grouped([&] { detail::run(detail::validate_groups(a, b, d, groups, epilogue, options, Purpose::run), options); });
}

Plan grouped_plan(const ConstView& a, const ConstView& b, const View& d, const Groups& groups, const Epilogue& epilogue,
                  const Options& options) {
  return as_grouped([&] {
    return Plan(detail::steps_for(detail::validate_groups(a, b, d, groups, epilogue, options, Purpose::plan), options));
  });
}

void grouped_gemm(const GemmList& list, const Options& options) {
  as_grouped([&] { detail::run(detail::validate_list(list, options, Purpose::run), options); });
}

Plan grouped_plan(const GemmList& list, const Options& options) {
  return as_grouped(
      [&] { return Plan(detail::steps_for(detail::validate_list(list, options, Purpose::plan), options)); });
}

}  // namespace raddle
