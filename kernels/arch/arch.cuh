// The hardware, one small function an instruction. This is the only place that knows whether a kernel is simulated.
#pragma once

#ifdef __CUDACC__
#include "kernels/arch/barrier.cuh"
#include "kernels/arch/convert.cuh"
#include "kernels/arch/memory.cuh"
#include "kernels/arch/mma.cuh"
#include "kernels/arch/thread.cuh"
#include "kernels/arch/tma.cuh"
#include "kernels/arch/wgmma.cuh"
#else
#include "kernels/arch/host/host.cuh"
#endif
