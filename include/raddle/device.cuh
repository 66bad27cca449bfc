// Parts for writing GPU kernels, in raddle::device. They compile under nvcc, under NVRTC and for the simulator.
// What they take from raddle::detail is the code of raddle's own kernels. Only the names given here are stable.
#pragma once

#include "raddle/device/barriers.cuh"
#include "raddle/device/epilogue.cuh"
#include "raddle/device/mma.cuh"
#include "raddle/device/pipeline.cuh"
#include "raddle/device/tile.cuh"
#include "raddle/device/tile_order.cuh"
#include "raddle/device/tma.cuh"
#include "raddle/device/wgmma.cuh"
