// What a layout expression evaluates to.
#pragma once

#include <variant>

#include "raddle/layout/layout.hpp"

namespace raddle::detail::layout {

using Value = std::variant<IntTuple, Layout, Tiler, Swizzle, SwizzledLayout, Slice>;

}  // namespace raddle::detail::layout
