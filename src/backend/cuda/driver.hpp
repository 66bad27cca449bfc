// The CUDA driver, opened at run time. cuda.h supplies only types.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <string_view>

/// Each function with the version of its newest signature in CUDA 12.0 (see cudaTypedefs.h). The driver is asked for
/// the entry points of 12.0, so type and function agree whichever toolkit built raddle and whichever driver runs it.
#define RADDLE_DRIVER_FUNCTIONS(X)            \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxGetId, 12000)                        \
  X(cuCtxPopCurrent, 4000)                    \
  X(cuCtxPushCurrent, 4000)                   \
  X(cuCtxSynchronize, 2000)                   \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGetName, 2000)                    \
  X(cuDevicePrimaryCtxGetState, 7000)         \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventElapsedTime, 2000)                 \
  X(cuEventRecord, 2000)                      \
  X(cuEventSynchronize, 2000)                 \
  X(cuFuncGetAttribute, 2020)                 \
  X(cuFuncSetAttribute, 9000)                 \
  X(cuGetErrorName, 6000)                     \
  X(cuGetErrorString, 6000)                   \
  X(cuGraphDestroy, 10000)                    \
  X(cuGraphExecDestroy, 10000)                \
  X(cuGraphGetNodes, 10000)                   \
  X(cuGraphInstantiateWithFlags, 11040)       \
  X(cuGraphLaunch, 10000)                     \
  X(cuGraphRetainUserObject, 11030)           \
  X(cuInit, 2000)                             \
  X(cuLaunchKernelEx, 11060)                  \
  X(cuMemAlloc, 3020)                         \
  X(cuMemAllocAsync, 11020)                   \
  X(cuMemAllocFromPoolAsync, 11020)           \
  X(cuMemFree, 3020)                          \
  X(cuMemFreeAsync, 11020)                    \
  X(cuMemFreeHost, 2000)                      \
  X(cuMemGetInfo, 3020)                       \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemPoolCreate, 11020)                   \
  X(cuMemPoolGetAttribute, 11020)             \
  X(cuMemPoolSetAttribute, 11020)             \
  X(cuMemcpyAsync, 4000)                      \
  X(cuMemcpyDtoH, 3020)                       \
  X(cuMemcpyHtoD, 3020)                       \
  X(cuMemsetD8Async, 3020)                    \
  X(cuModuleGetFunction, 2000)                \
  X(cuModuleLoadData, 2000)                   \
  X(cuModuleUnload, 2000)                     \
  X(cuOccupancyMaxActiveClusters, 11070)      \
  X(cuPointerGetAttributes, 7000)             \
  X(cuStreamBeginCapture, 10010)              \
  X(cuStreamCreate, 2000)                     \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamEndCapture, 10000)                \
  X(cuStreamGetCaptureInfo, 11030)            \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamGetId, 12000)                     \
  X(cuStreamQuery, 2000)                      \
  X(cuStreamSynchronize, 2000)                \
  X(cuStreamWaitEvent, 3020)                  \
  X(cuTensorMapEncodeTiled, 12000)            \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuUserObjectCreate, 11030)                \
  X(cuUserObjectRelease, 11030)

/// Those of green contexts and of a graph's kinds of edges, as of CUDA 12.4. They are null with an older driver.
#if CUDA_VERSION >= 12040
#define RADDLE_NEWER_FUNCTIONS(X)      \
  X(cuCtxFromGreenCtx, 12040)          \
  X(cuCtxGetDevResource, 12040)        \
  X(cuGraphNodeGetDependencies, 12030) \
  X(cuStreamGetGreenCtx, 12040)
#else
#define RADDLE_NEWER_FUNCTIONS(X)
#endif

/// Calls a driver function, and throws if it fails: RADDLE_CUDA(cuStreamSynchronize, stream).
#define RADDLE_CUDA(function, ...) \
  ::raddle::detail::cuda::check(::raddle::detail::cuda::driver().function(__VA_ARGS__), #function)

namespace raddle::detail::cuda {

struct Driver {
#define RADDLE_DECLARE(name, version) PFN_##name##_v##version name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RADDLE_DRIVER_FUNCTIONS(RADDLE_DECLARE)
  RADDLE_NEWER_FUNCTIONS(RADDLE_DECLARE)
#undef RADDLE_DECLARE
  int device_count = 0;
};

/// The initialised driver. Throws Error (unavailable), saying what to install, if it is missing or too old or sees no
/// GPU, and in the forked child of a process that has used it.
const Driver& driver();

/// The newest CUDA that the installed driver runs, as 12080; 0 without one. It does not start CUDA.
int driver_version() noexcept;

[[noreturn]] void throw_driver_error(CUresult result, std::string_view what);

inline void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) throw_driver_error(result, what);
}

/// Like check(), but running out of memory gives the size and what it was for.
void check_allocation(CUresult result, std::size_t bytes, const char* purpose);

/// Throws Error (invalid_argument) unless a GPU has this index.
CUdevice device_handle(int index);

int device_attribute(int index, CUdevice_attribute attribute);

/// The context that the CUDA runtime and the frameworks use on this GPU. It is retained for the life of the process.
CUcontext primary_context(int index);

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline void* device_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace raddle::detail::cuda
