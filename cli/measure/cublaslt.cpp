#include "cli/measure/cublaslt.hpp"

#include <cublasLt.h>
#include <fmt/core.h>

#include <array>
#include <cstdint>

#include "raddle/error.hpp"
#include "src/internal/host.hpp"

#define RADDLE_CUBLASLT_FUNCTIONS(X)      \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetStatusName)                \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

#define RADDLE_CUBLASLT(function, ...) check(api().function(__VA_ARGS__), #function)

namespace raddle::detail::cli {
namespace {

constexpr int kPicks = 8;
constexpr std::uint64_t kWorkspaceBytes = std::uint64_t{32} << 20;

struct Api {
#define RADDLE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RADDLE_CUBLASLT_FUNCTIONS(RADDLE_DECLARE)
#undef RADDLE_DECLARE
};

/// That of NVRTC's CUDA version, which the driver is known to run: beside it, or wherever the loader finds one.
SharedLibrary open_library() {
  const cuda::Nvrtc& nvrtc = cuda::nvrtc();
  const std::string name = fmt::format("libcublasLt.so.{}", nvrtc.version / 1000);
  const std::string folder = nvrtc.path.substr(0, nvrtc.path.rfind('/') + 1);
  for (const std::string& place : {folder, folder + "../../cublas/lib/", std::string()}) {
    if (SharedLibrary library(place + name); library) return library;
  }
  throw Error(Error::Kind::unavailable,
              fmt::format("{} is neither in {} nor on the loader's path: install cuBLAS", name, folder));
}

const Api& api() {
  static const Api kApi = [] {
    const SharedLibrary library = open_library();
    Api functions;
#define RADDLE_BIND(name) library.bind(#name, functions.name);
    RADDLE_CUBLASLT_FUNCTIONS(RADDLE_BIND)
#undef RADDLE_BIND
    return functions;
  }();
  return kApi;
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(Error::Kind::failed, fmt::format("{} failed: {}", what, api().cublasLtGetStatusName(status)));
}

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

cudaDataType_t data_type(DType type) {
  switch (type) {
    case DType::f16:
      return CUDA_R_16F;
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::f32:
      return CUDA_R_32F;
    case DType::f64:
      return CUDA_R_64F;
    case DType::i8:
      return CUDA_R_8I;
    case DType::e4m3:
      return CUDA_R_8F_E4M3;
    case DType::e5m2:
      return CUDA_R_8F_E5M2;
    case DType::i32:
    case DType::i64:
      break;
  }
  return CUDA_R_32I;
}

/// cuBLASLt is column-major, so it computes the transpose, B^T A^T. To it, a row-major matrix's memory is the
/// transpose already, and a column-major one's is the matrix itself.
Shared<cublasLtMatrixLayout_t> make_layout(const Tensor& tensor, std::int64_t batch, std::int64_t rows,
                                           std::int64_t columns) {
  const std::int64_t inner = tensor.order == Order::row ? columns : rows;
  const std::int64_t outer = tensor.order == Order::row ? rows : columns;
  cublasLtMatrixLayout_t layout = nullptr;
  RADDLE_CUBLASLT(cublasLtMatrixLayoutCreate, &layout, data_type(tensor.type), static_cast<std::uint64_t>(inner),
                  static_cast<std::uint64_t>(outer), inner);
  Shared<cublasLtMatrixLayout_t> shared(layout, api().cublasLtMatrixLayoutDestroy);
  if (batch == 1) return shared;
  const auto set = [layout](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    RADDLE_CUBLASLT(cublasLtMatrixLayoutSetAttribute, layout, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  return shared;
}

/// A suite's bias is a row of D's type, which is what cuBLASLt takes by default. Each set has its own.
void set_bias(cublasLtMatmulDesc_t operation, const Views& views) {
  if (!views.epilogue.bias) return;
  const void* const bias = views.epilogue.bias->data;
  RADDLE_CUBLASLT(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
}

/// Of alpha, beta and the sums.
DType scalar_type(const Workload& workload) {
  if (workload.a.type == DType::i8) return DType::i32;
  return workload.a.type == DType::f64 ? DType::f64 : DType::f32;
}

Shared<cublasLtMatmulDesc_t> make_operation(const Operands& operands) {
  const Workload& workload = operands.workload();
  const DType scalars = scalar_type(workload);
  const cublasComputeType_t compute = scalars == DType::i32   ? CUBLAS_COMPUTE_32I
                                      : scalars == DType::f64 ? CUBLAS_COMPUTE_64F
                                      : workload.tf32         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                              : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t handle = nullptr;
  RADDLE_CUBLASLT(cublasLtMatmulDescCreate, &handle, compute, data_type(scalars));
  Shared<cublasLtMatmulDesc_t> operation(handle, api().cublasLtMatmulDescDestroy);
  const auto set = [handle](cublasLtMatmulDescAttributes_t attribute, auto value) {
    RADDLE_CUBLASLT(cublasLtMatmulDescSetAttribute, handle, attribute, &value, sizeof value);
  };
  const auto transform = [](const Tensor& tensor) -> std::int32_t {
    return tensor.order == Order::row ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, transform(workload.b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, transform(workload.a));
  if (workload.fp8.fast_accum) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  if (workload.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
  set_bias(handle, operands.views(0));
  // Every set has the same scales.
  if (const std::optional<Scales> scales = operands.views(0).epilogue.scales) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales->b.data);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales->a.data);
  }
  return operation;
}

/// Its fp8 operands must be K-major, and not both e5m2.
bool takes_inputs(const Workload& workload) {
  if (!is_fp8(workload.a.type)) return true;
  return workload.a.order == Order::row && workload.b.order == Order::column &&
         (workload.a.type == DType::e4m3 || workload.b.type == DType::e4m3);
}

Shared<cublasLtMatmulPreference_t> make_preference() {
  cublasLtMatmulPreference_t handle = nullptr;
  RADDLE_CUBLASLT(cublasLtMatmulPreferenceCreate, &handle);
  Shared<cublasLtMatmulPreference_t> preference(handle, api().cublasLtMatmulPreferenceDestroy);
  RADDLE_CUBLASLT(cublasLtMatmulPreferenceSetAttribute, handle, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                  &kWorkspaceBytes, sizeof kWorkspaceBytes);
  // Every set starts on such a multiple. The alignment of the leading dimensions it reads from the layouts.
  constexpr std::uint32_t kAlignment = 256;
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    RADDLE_CUBLASLT(cublasLtMatmulPreferenceSetAttribute, handle, attribute, &kAlignment, sizeof kAlignment);
  }
  return preference;
}

}  // namespace

struct CublasLt::State {
  Shared<cublasLtHandle_t> handle;
  Memory workspace;
};

CublasLt::CublasLt(Machine& machine) {
  cublasLtHandle_t handle = nullptr;
  RADDLE_CUBLASLT(cublasLtCreate, &handle);
  state_ = std::make_shared<const State>(State{{handle, api().cublasLtDestroy}, machine.allocate(kWorkspaceBytes)});
}

bool CublasLt::takes_scales(const Workload& workload) {
  return workload.fp8.recipe.value_or(Recipe::tensor) == Recipe::tensor;
}

std::size_t CublasLt::version() const { return api().cublasLtGetVersion(); }

std::vector<Launch> CublasLt::picks(const Operands& operands) const {
  const Workload& workload = operands.workload();
  if (!takes_scales(workload) || !takes_inputs(workload)) return {};
  const auto operation = make_operation(operands);
  const auto a = make_layout(workload.a, workload.batch, workload.m, workload.k);
  const auto b = make_layout(workload.b, workload.batch, workload.k, workload.n);
  const auto d = make_layout(workload.d, workload.batch, workload.m, workload.n);

  std::array<cublasLtMatmulHeuristicResult_t, kPicks> results{};
  int count = 0;
  const cublasStatus_t status =
      api().cublasLtMatmulAlgoGetHeuristic(state_->handle.get(), operation.get(), b.get(), a.get(), d.get(), d.get(),
                                           make_preference().get(), kPicks, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, "cublasLtMatmulAlgoGetHeuristic");

  std::vector<Launch> launches;
  for (std::size_t index = 0; index < static_cast<std::size_t>(count); ++index) {
    if (results[index].state != CUBLAS_STATUS_SUCCESS) continue;
    launches.emplace_back([state = state_, &operands, operation, a, b, d, algorithm = results[index].algo](int set) {
      static constexpr std::int64_t kZero = 0;  // in any type
      std::int64_t alpha = 0;
      store_element(scalar_type(operands.workload()), &alpha, operands.alpha());
      const Views views = operands.views(set);
      set_bias(operation.get(), views);
      RADDLE_CUBLASLT(cublasLtMatmul, state->handle.get(), operation.get(), &alpha, views.b.data, b.get(), views.a.data,
                      a.get(), &kZero, views.d.data, d.get(), views.d.data, d.get(), &algorithm, state->workspace.get(),
                      kWorkspaceBytes, static_cast<cudaStream_t>(operands.machine().stream()));
    });
  }
  return launches;
}

}  // namespace raddle::detail::cli
