// composition(a, b): the layout of the function a(b(c)).
#pragma once

#include "raddle/layout/coalesce.hpp"
#include "raddle/layout/tiler.hpp"

namespace raddle::detail::layout {
namespace impl {

// `outer` reads its index as digits, one for each leaf, and is linear in the digits. So outer(x + y) equals
// outer(x) + outer(y) as long as adding x and y carries from no digit into the next. A Composer cuts each leaf of the
// inner layout into runs that do not carry, and tracks how much of each digit all the runs together can use. If that
// never overflows a digit, the result is exact; otherwise it is refused.
class Composer {
 public:
  RADDLE_LAYOUT_FN constexpr explicit Composer(const Layout& outer) : outer_(merge_leaves(outer, true)) {}

  RADDLE_LAYOUT_FN constexpr Layout compose_leaf(Int extent, Int stride) {
    if (extent > 1 && stride < 0) refuse("composition: the second layout's stride {} must not be negative", stride);
    Layout runs;
    while (extent > 1) {
      const Int run = steps_before_carry(extent, stride);
      if (extent % run != 0) {
        refuse("composition: {}:{} leaves a mode of the first layout after {} steps, which must divide its extent",
               extent, stride, run);
      }
      claim_digits(run, stride);
      runs.append(run, outer_(stride));
      extent /= run;
      if (extent > 1) stride *= run;
    }
    return unwrap(runs);
  }

 private:
  // The last digit is unbounded and never carries, so both loops stop short of it.
  RADDLE_LAYOUT_FN constexpr Int steps_before_carry(Int limit, Int stride) const {
    for (int i = 0; i + 1 < outer_.leaf_count(); stride /= outer_.extent(i++)) {
      const Int digit = stride % outer_.extent(i);
      if (digit != 0 && (outer_.extent(i) - 1) / digit + 1 < limit) limit = (outer_.extent(i) - 1) / digit + 1;
    }
    return limit;
  }

  RADDLE_LAYOUT_FN constexpr void claim_digits(Int run, Int stride) {
    Int rest = stride;
    for (int i = 0; i + 1 < outer_.leaf_count(); rest /= outer_.extent(i++)) {
      used_[i] += (run - 1) * (rest % outer_.extent(i));
      if (used_[i] >= outer_.extent(i)) {
        refuse(
            "composition: steps of {} in the second layout reach position {} of a mode of extent {} in the first; "
            "modes must not carry into each other",
            stride, used_[i], outer_.extent(i));
      }
    }
  }

  Layout outer_;
  Int used_[kMaxLeaves] = {};
};

RADDLE_LAYOUT_FN constexpr Layout compose(const Layout& a, const Layout& b) {
  Composer composer(a);
  IntTuple shape = b.shape();
  IntTuple stride = b.stride();
  for (int i = 0, place = 0; i < b.leaf_count(); ++i) {
    const Layout runs = composer.compose_leaf(b.extent(i), b.stride(i));
    shape.replace_leaf(place, runs.shape());
    stride.replace_leaf(place, runs.stride());
    place += runs.leaf_count();
  }
  return {shape, stride};
}

}  // namespace impl

// result(c) == a(b(c)) for every coordinate c of b. The result is nested like b, with some leaves split further.
RADDLE_LAYOUT_FN constexpr Layout composition(const Layout& a, const Tiler& b) {
  return impl::apply_tiler<impl::compose>(a, b);
}

}  // namespace raddle::detail::layout
