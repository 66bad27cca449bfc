// What TMA demands of a user's tensor map.
#pragma once

#include <string>

#include "raddle/kernel.hpp"
#include "src/core/launch.hpp"

namespace raddle::detail {

/// The tensor is a valid view. Throws Error (invalid_argument), with `name`, if TMA could not use the map.
TensorMapSpec checked_spec(const TensorMapArgument& map, const std::string& name);

}  // namespace raddle::detail
