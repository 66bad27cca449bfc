#include "src/backend/cuda/context.hpp"

#include <fmt/core.h>

#include <array>

#include "raddle/error.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail::cuda {
namespace {

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RADDLE_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, nullptr, nullptr);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool current_context_reaches(const void* address) {
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  CUdeviceptr mapped = 0;
  void* answer = &mapped;
  return driver().cuPointerGetAttributes(1, &asked, &answer, device_address(address)) == CUDA_SUCCESS && mapped != 0;
}

}  // namespace

void check_address(Name name, const void* address, const Context& context, CUstream stream) {
  const int index = context.index();
  unsigned type = 0;     // stays 0 for memory that CUDA does not know
  unsigned managed = 0;  // the driver may write only its first byte
  int owner = -1;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, asked.size()> answers{&type, &managed, &owner};
  RADDLE_CUDA(cuPointerGetAttributes, asked.size(), asked.data(), answers.data(), device_address(address));
  if (managed != 0 || type == CU_MEMORYTYPE_HOST) return;
  if (type == CU_MEMORYTYPE_DEVICE && owner == index) {
    if (context.is_primary() || current_context_reaches(address)) return;
    refuse(
        "{} is at {}, which is memory of another context on cuda:{}, but it must be within "
        "reach of the context that the call runs in",
        name, address, index);
  }
  // What a graph allocates has an address but no memory until the graph runs.
  if (type == 0 && is_capturing(stream)) return;
  const std::string found =
      type == CU_MEMORYTYPE_DEVICE ? fmt::format("memory of cuda:{}", owner) : "pageable host memory or not allocated";
  refuse(
      "{} is at {}, which is {}, but on cuda:{} it must be in that GPU's memory, in managed "
      "memory or in pinned host memory",
      name, address, found, index);
}

}  // namespace raddle::detail::cuda
