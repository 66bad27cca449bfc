// All that the raddle program and the Python module may use beyond the public API. It changes between releases.
#pragma once

// Checking a call, and planning it without running it.
#include "kernels/gemm/names.hpp"
#include "kernels/lib/schedule/scheduler.cuh"
#include "src/ops/copy/lower.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/tuning.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "src/ops/loss/loss.hpp"
#include "src/ops/loss/scale.hpp"
#include "src/ops/mlp/mlp.hpp"
#include "src/ops/moe/layer.hpp"
#include "src/ops/packed/linear.hpp"
#include "src/ops/quantize/lower.hpp"
#include "src/ops/sketch/sketch.hpp"
#include "src/ops/user_kernel/user_kernel.hpp"
// Compiling and launching kernels.
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/compiler.hpp"
#include "src/backend/cuda/first_use.hpp"
#include "src/backend/cuda/nvrtc.hpp"
#include "src/backend/cuda/resources.hpp"
#include "src/backend/cuda/workers.hpp"
#include "src/backend/sim/host_compiler.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/parallel.hpp"
#include "src/jit/shared_library.hpp"
// Numbers, text and files.
#include "src/core/convert.hpp"
#include "src/core/joined.hpp"
#include "src/core/small_file.hpp"
// The layout algebra as text.
#include "src/layout/expression.hpp"
#include "src/layout/text.hpp"
