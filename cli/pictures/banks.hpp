// A layout as it would lie in shared memory.
#pragma once

#include <string>

#include "cli/layout/value.hpp"

namespace raddle::detail::cli {

/// An SVG of the offsets, coloured by bank, with the conflicts of a warp that reads down each column or along each
/// row. `element_bytes` is 1, 2, 4, 8 or 16. Throws UsageError if the value is no layout or swizzle, or is too large.
std::string bank_picture(const layout::Value& value, int element_bytes);

}  // namespace raddle::detail::cli
