// The public GEMMs, dense and grouped.
#include "raddle/grouped.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/problem/validate.hpp"

namespace raddle {

using detail::CallName;

void gemm(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options) {
  const CallName name("gemm");
  detail::run(detail::validate(a, b, d, epilogue, options), options);
}

Plan plan(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options) {
  const CallName name("gemm");
  return Plan(detail::plan_of(detail::validate(a, b, d, epilogue, options), options));
}

void grouped_gemm(const ConstView& a, const ConstView& b, const View& d, const Groups& groups, const Epilogue& epilogue,
                  const Options& options) {
  const CallName name("grouped_gemm");
  detail::run(detail::validate_groups(a, b, d, groups, epilogue, options), options);
}

Plan grouped_plan(const ConstView& a, const ConstView& b, const View& d, const Groups& groups, const Epilogue& epilogue,
                  const Options& options) {
  const CallName name("grouped_gemm");
  return Plan(detail::plan_of(detail::validate_groups(a, b, d, groups, epilogue, options), options));
}

void grouped_gemm(const GemmList& list, const Options& options) {
  const CallName name("grouped_gemm");
  detail::run(detail::validate_list(list, options), options);
}

Plan grouped_plan(const GemmList& list, const Options& options) {
  const CallName name("grouped_gemm");
  return Plan(detail::plan_of(detail::validate_list(list, options), options));
}

}  // namespace raddle
