// Random packed weights, and what they stand for. That is worked out here, with none of the library's decoders.
#pragma once

#include "cli/measure/machine.hpp"

namespace raddle::detail::cli {

/// Of every row of a random weight; 1 if the layout has none.
inline float global_scale_of(const PackedLayout& layout) { return layout.has_global_scale ? 1.0F / 3 : 1; }

/// Writes a random [E,N,K] weight to `packed`. If `expanded` has memory, it gets each code's value times its scale,
/// rounded to its type. With the global scale, the root mean square of those is about 1 or less.
void fill_weight(Machine& machine, const PackedLayout& layout, u64 seed, void* packed, const View& expanded);

}  // namespace raddle::detail::cli
