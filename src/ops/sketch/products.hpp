// The three GEMMs of a linear layer, dense or grouped.
#pragma once

#include "src/ops/sketch/arrays.hpp"

namespace raddle::detail {

/// Under a recipe, with the quantisers that raddle.torch puts before them. A grouped layer takes only `block`.
void call_products(const LayerSketch& layer, const Arrays& arrays, const Options& options);

}  // namespace raddle::detail
