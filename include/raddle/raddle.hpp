// The whole public API.
#pragma once

#include "raddle/copy.hpp"
#include "raddle/dtype.hpp"
#include "raddle/error.hpp"
#include "raddle/gemm.hpp"
#include "raddle/grouped.hpp"
#include "raddle/kernel.hpp"
#include "raddle/loss.hpp"
#include "raddle/mlp.hpp"
#include "raddle/moe.hpp"
#include "raddle/options.hpp"
#include "raddle/packed.hpp"
#include "raddle/quantize.hpp"
#include "raddle/view.hpp"
