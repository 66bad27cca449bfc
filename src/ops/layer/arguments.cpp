#include "src/ops/layer/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "raddle/moe.hpp"
#include "src/core/joined.hpp"

namespace raddle::detail {

void check_rank(Name name, const ConstView& view, int rank, const char* axes) {
  if (view.rank != rank) refuse("{} has rank {}, but it must be {}", name, view.rank, axes);
}

void check_gate(Name name, Gate gate, float alpha, float limit) {
  check_enum(name, gate);
  const Experts defaults;
  const bool has_alpha = gate == Gate::clamped_swiglu;
  if (!has_alpha && alpha != defaults.alpha) {
    refuse("alpha is {}, but only clamped_swiglu has one, not {}", alpha, name_of(gate));
  }
  if (!has_alpha && gate != Gate::limited_swiglu && limit != defaults.limit) {
    refuse("limit is {}, but only clamped_swiglu and limited_swiglu have one, not {}", limit, name_of(gate));
  }
  if (!(limit >= 0)) refuse("limit is {}, but it must not be negative", limit);
}

void check_argument(Name name, const ConstView& view, Device device, Extents extents, Types types,
                    const std::function<std::string()>& basis) {
  check_view(name, view, device, "x");
  if (!std::ranges::equal(std::span(view.shape).first(static_cast<std::size_t>(view.rank)), extents)) {
    refuse("{} is {}, but with {} it must be {}", name, shape_of(view), basis(), joined(extents, "x"));
  }
  if (std::ranges::find(types, view.dtype) == types.end()) {
    std::string allowed;
    for (const DType type : types) allowed += fmt::format("{}{}", allowed.empty() ? "" : " or ", name_of(type));
    refuse<Error::Kind::unsupported_type>("{} is {}, but it must be {}", name, name_of(view.dtype), allowed);
  }
}

}  // namespace raddle::detail
