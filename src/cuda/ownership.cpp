#include "src/cuda/ownership.hpp"

#include <fmt/core.h>

#include <array>

#include "raddle/error.hpp"
#include "src/cuda/resources.hpp"
#include "src/plan/expression.hpp"

namespace raddle::detail::cuda {
namespace {

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RADDLE_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, nullptr, nullptr);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

void check_address(const char* name, const void* address, int index, CUstream stream) {
  unsigned type = 0;     // stays 0 for memory that CUDA does not know
  unsigned managed = 0;  // the driver may write only its first byte
  int owner = -1;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, asked.size()> answers{&type, &managed, &owner};
  RADDLE_CUDA(cuPointerGetAttributes, asked.size(), asked.data(), answers.data(), device_address(address));
  if (managed != 0 || type == CU_MEMORYTYPE_HOST || (type == CU_MEMORYTYPE_DEVICE && owner == index)) return;
  // What a graph allocates has an address but no memory until the graph runs.
  if (type == 0 && is_capturing(stream)) return;
  const std::string found =
      type == CU_MEMORYTYPE_DEVICE ? fmt::format("memory of cuda:{}", owner) : "pageable host memory or not allocated";
  throw Error(Error::Kind::invalid_argument,
              fmt::format("gemm: {} is at {}, which is {}, but on cuda:{} it must be in that GPU's memory, in managed "
                          "memory or in pinned host memory",
                          name, address, found, index));
}

void check_memory(const StepList& steps, const Arguments& arguments, int index, CUstream stream) {
  const Problem& problem = steps.problem;
  if (!problem.a.empty() && !problem.d.empty()) check_address("A", arguments.a, index, stream);
  if (!problem.b.empty() && !problem.d.empty()) check_address("B", arguments.b, index, stream);
  if (!problem.d.empty()) check_address("D", arguments.d, index, stream);
  if (problem.c && !problem.c->empty()) check_address("C", arguments.c, index, stream);
  if (problem.bias && !problem.bias->empty()) check_address("bias", arguments.bias, index, stream);
  if (problem.groups && !problem.groups->numbers.empty()) {
    const bool listed = problem.grouped() == Grouped::list;
    check_address(listed ? "shapes" : "groups.numbers", arguments.numbers, index, stream);
    if (listed) check_address("addresses", arguments.addresses, index, stream);
    if (listed) check_address("pitches", arguments.pitches, index, stream);
  }
  if (arguments.report != nullptr) check_address("report", arguments.report, index, stream);
  if (arguments.alpha.address() != nullptr) check_address("alpha", arguments.alpha.address(), index, stream);
  if (arguments.beta.address() != nullptr) check_address("beta", arguments.beta.address(), index, stream);
  if (problem.fp8.scaling != Scaling::none && !problem.d.empty()) {
    check_address("scales.a", arguments.a_scales, index, stream);
    check_address("scales.b", arguments.b_scales, index, stream);
  }
  if (const float* scale = arguments.output_scale.address()) check_address("output_scale", scale, index, stream);
  for_each_extra(problem, arguments, [&](std::size_t which, const void* data, const Matrix& matrix) {
    if (!matrix.empty())
      check_address(expression_text(problem.expression).names.at(which).c_str(), data, index, stream);
  });
  if (arguments.amax != nullptr) check_address("amax", arguments.amax, index, stream);
  if (steps.workspace_bytes != 0 && arguments.workspace != nullptr) {
    check_address("workspace", arguments.workspace, index, stream);
  }
}

void check_stream(CUstream stream, int index) {
  if (stream == nullptr) return;  // the default stream is that of the current context
  CUcontext context = nullptr;
  RADDLE_CUDA(cuStreamGetCtx, stream, &context);
  if (context == primary_context(index)) return;
  const ContextScope scope(context);
  CUdevice owner = 0;
  RADDLE_CUDA(cuCtxGetDevice, &owner);
  if (owner == device_handle(index)) return;  // a green context, say: the launch tells whether it can run our kernels
  throw Error(Error::Kind::invalid_argument,
              fmt::format("gemm: stream {} belongs to cuda:{}, but it must belong to the operands' device, cuda:{}",
                          static_cast<const void*>(stream), owner, index));
}

}  // namespace raddle::detail::cuda
