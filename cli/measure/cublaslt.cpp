// cuBLASLt is opened at run time; its header supplies only types.
#include <cublasLt.h>

#include "cli/measure/operands.hpp"

#define RADDLE_LT(name) find<decltype(cublasLt##name)>("cublasLt" #name)
#define RADDLE_LT_CALL(name, ...) check(RADDLE_LT(name)(__VA_ARGS__), "cublasLt" #name)

namespace raddle::detail::cli {
namespace {

constexpr int kPicks = 8;
constexpr std::uint64_t kWorkspaceBytes = std::uint64_t{32} << 20;

/// That of NVRTC's CUDA version, which the driver is known to run: beside it, or wherever the loader finds one.
SharedLibrary open_library() {
  const cuda::Nvrtc& nvrtc = cuda::nvrtc();
  const std::string name = fmt::format("libcublasLt.so.{}", nvrtc.version / 1000);
  const std::string folder = nvrtc.path.substr(0, nvrtc.path.rfind('/') + 1);
  for (const std::string& place : {folder, folder + "../../cublas/lib/", std::string()}) {
    if (SharedLibrary opened(place + name); opened) return opened;
  }
  throw Error(Error::Kind::unavailable,
              fmt::format("{} is neither in {} nor on the loader's path: install cuBLAS", name, folder));
}

const SharedLibrary& library() {
  static const SharedLibrary kLibrary = open_library();
  return kLibrary;
}

template <class Function>
Function* find(const char* name) {
  Function* function = nullptr;
  library().bind(name, function);
  return function;
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(Error::Kind::failed, fmt::format("{} failed: {}", what, RADDLE_LT(GetStatusName)(status)));
}

template <class Object>
std::shared_ptr<Object> make(auto create, cublasStatus_t (*destroy)(Object*), auto... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...), "making a cuBLASLt object");
  return {object, destroy};
}

void set(auto setter, const auto& object, auto attribute, auto value) {
  check(setter(object.get(), attribute, &value, sizeof value), "setting a cuBLASLt attribute");
}

cudaDataType_t data_type(DType type) {
  static const std::map<DType, cudaDataType_t> kTypes{{DType::f16, CUDA_R_16F},      {DType::bf16, CUDA_R_16BF},
                                                      {DType::f32, CUDA_R_32F},      {DType::f64, CUDA_R_64F},
                                                      {DType::i8, CUDA_R_8I},        {DType::i32, CUDA_R_32I},
                                                      {DType::e4m3, CUDA_R_8F_E4M3}, {DType::e5m2, CUDA_R_8F_E5M2}};
  return kTypes.at(type);
}

/// cuBLASLt is column-major, so it computes the transpose, B^T A^T. To it, a row-major matrix's memory is the
/// transpose already, and a column-major one's is the matrix itself.
auto make_layout(const Tensor& tensor, i64 batch, i64 rows, i64 columns) {
  const auto [inner, outer] = tensor.order == Order::row ? std::pair(columns, rows) : std::pair(rows, columns);
  auto layout = make(RADDLE_LT(MatrixLayoutCreate), RADDLE_LT(MatrixLayoutDestroy), data_type(tensor.type),
                     static_cast<u64>(inner), static_cast<u64>(outer), inner);
  if (batch == 1) return layout;
  set(RADDLE_LT(MatrixLayoutSetAttribute), layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int>(batch));
  set(RADDLE_LT(MatrixLayoutSetAttribute), layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  return layout;
}

/// Of alpha, beta and the sums.
DType scalar_type(const Workload& gemm) {
  return gemm.a.type == DType::i8 ? DType::i32 : gemm.a.type == DType::f64 ? DType::f64 : DType::f32;
}

/// A suite's bias is a row of D's type, which is what cuBLASLt takes by default.
auto make_operation(const Workload& gemm, const Epilogue& epilogue) {
  const cublasComputeType_t compute = gemm.a.type == DType::i8    ? CUBLAS_COMPUTE_32I
                                      : gemm.a.type == DType::f64 ? CUBLAS_COMPUTE_64F
                                      : gemm.tf32                 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F;
  auto operation =
      make(RADDLE_LT(MatmulDescCreate), RADDLE_LT(MatmulDescDestroy), compute, data_type(scalar_type(gemm)));
  const auto ask = [&](auto attribute, auto value) {
    set(RADDLE_LT(MatmulDescSetAttribute), operation, attribute, value);
  };
  ask(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.order == Order::row ? CUBLAS_OP_N : CUBLAS_OP_T);
  ask(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.order == Order::row ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (gemm.fp8.fast_accum) ask(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  if (epilogue.bias) {
    ask(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    ask(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias->data);
  }
  if (epilogue.scales) {
    ask(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, epilogue.scales->b.data);
    ask(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, epilogue.scales->a.data);
  }
  return operation;
}

}  // namespace

std::size_t cublaslt_version() { return RADDLE_LT(GetVersion)(); }

std::vector<Launch> cublaslt_picks(const Operands& operands) {
  const Workload& gemm = operands.workload;
  // Its fp8 operands must be K-major, and not both e5m2.
  const bool is_k_major = gemm.a.order == Order::row && gemm.b.order == Order::column;
  if (is_fp8(gemm.a.type) && !(is_k_major && (gemm.a.type == DType::e4m3 || gemm.b.type == DType::e4m3))) return {};
  const auto handle = make(RADDLE_LT(Create), RADDLE_LT(Destroy));
  const auto a = make_layout(gemm.a, gemm.batch, gemm.m, gemm.k);
  const auto b = make_layout(gemm.b, gemm.batch, gemm.k, gemm.n);
  const auto d = make_layout(gemm.d, gemm.batch, gemm.m, gemm.n);
  // It takes operands to start on multiples of 256 bytes, as ours do.
  const auto preference = make(RADDLE_LT(MatmulPreferenceCreate), RADDLE_LT(MatmulPreferenceDestroy));
  set(RADDLE_LT(MatmulPreferenceSetAttribute), preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);

  std::array<cublasLtMatmulHeuristicResult_t, kPicks> results{};
  int count = 0;
  const cublasStatus_t status =
      RADDLE_LT(MatmulAlgoGetHeuristic)(handle.get(), make_operation(gemm, operands.views(0).epilogue).get(), b.get(),
                                        a.get(), d.get(), d.get(), preference.get(), kPicks, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, "cublasLtMatmulAlgoGetHeuristic");

  const Memory workspace = operands.machine.allocate(kWorkspaceBytes);
  std::vector<Launch> launches;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(static_cast<std::size_t>(count))) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    launches.emplace_back([=, &operands, &gemm](int index) {
      const i64 beta = 0;  // in any type
      i64 alpha = 0;
      store_element(scalar_type(gemm), &alpha, applied_alpha(gemm));
      const Views views = operands.views(index);
      RADDLE_LT_CALL(Matmul, handle.get(), make_operation(gemm, views.epilogue).get(), &alpha, views.b.data, b.get(),
                     views.a.data, a.get(), &beta, views.d.data, d.get(), views.d.data, d.get(), &result.algo,
                     workspace.get(), kWorkspaceBytes, static_cast<cudaStream_t>(operands.machine.stream));
    });
  }
  return launches;
}

}  // namespace raddle::detail::cli
