// Finds and opens NVRTC.
#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#define RADDLE_NVRTC_FUNCTIONS(X) \
  X(nvrtcAddNameExpression)       \
  X(nvrtcCompileProgram)          \
  X(nvrtcCreateProgram)           \
  X(nvrtcDestroyProgram)          \
  X(nvrtcGetCUBIN)                \
  X(nvrtcGetCUBINSize)            \
  X(nvrtcGetErrorString)          \
  X(nvrtcGetLoweredName)          \
  X(nvrtcGetNumSupportedArchs)    \
  X(nvrtcGetPTX)                  \
  X(nvrtcGetPTXSize)              \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcGetSupportedArchs)       \
  X(nvrtcVersion)

namespace raddle::detail::cuda {

struct Nvrtc {
#define RADDLE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RADDLE_NVRTC_FUNCTIONS(RADDLE_DECLARE)
#undef RADDLE_DECLARE
  std::string path;
  int version = 0;       // as 12080
  std::string identity;  // differs between builds, and is the same for copies of one
};

/// The major versions of CUDA whose kernels the driver loads: its own and older ones, newest first. Without a driver,
/// all that raddle knows.
std::vector<int> loadable_majors();

/// The first NVRTC that compiles for `arch`, or with 0 the first of all. Throws Error (unavailable), saying where it
/// looked and what to install; a later call looks again.
const Nvrtc& nvrtc(int arch = 0);

}  // namespace raddle::detail::cuda
