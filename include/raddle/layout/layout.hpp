// The layout algebra, for host and device. docs/layouts.md is the guide.
#pragma once

#include "raddle/layout/at.hpp"
#include "raddle/layout/coalesce.hpp"
#include "raddle/layout/composition.hpp"
#include "raddle/layout/coordinates.hpp"
#include "raddle/layout/core.hpp"
#include "raddle/layout/inverse.hpp"
#include "raddle/layout/modes.hpp"
#include "raddle/layout/recast.hpp"
#include "raddle/layout/swizzle.hpp"
#include "raddle/layout/tiling.hpp"
