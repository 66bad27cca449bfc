// Random packed weights, and what they stand for. That is worked out here, with none of the library's decoders.
#pragma once

#include "cli/measure/machine.hpp"
#include "raddle/packed.hpp"

namespace raddle::detail::cli {

/// Of every row of a random weight; 1 if the layout has none.
float global_scale_of(const PackedLayout& layout);

/// Writes one random [E,N,K] weight to each copy of `packed`. Unless `expanded` is empty, its copies get each code's
/// value times its scale, rounded to their type. With the global scale, the root mean square of those is about 1 or
/// less.
void fill_weight(Machine& machine, const PackedLayout& layout, u64 seed, const Copies& packed, const Copies& expanded);

}  // namespace raddle::detail::cli
