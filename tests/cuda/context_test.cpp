// Calls in contexts other than the primary one: green ones, and those of cuCtxCreate.
#include <gmock/gmock.h>

#include "src/backend/cuda/backend.hpp"
#include "src/jit/shared_library.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/cuda/product.hpp"

// The driver's functions that only these tests use.
#define RADDLE_TEST_CUDA(function, symbol, version, ...) \
  check(reinterpret_cast<PFN_##function##_v##version>(SharedLibrary("libcuda.so.1").find(symbol))(__VA_ARGS__), symbol)

namespace raddle::detail::cuda {
namespace {

class Contexts : public GpuTest {
 protected:
  /// A slow kernel, in the current context, that ends by setting `*word` to 1.
  static void set_late(float* word, CUstream stream) {
    const KernelSource source{"set_late", R"(
      extern "C" __global__ void set_late(float* word) {
        for (const long long start = clock64(); clock64() - start < 400'000'000;) __nanosleep(1000);
        *word = 1;
      })",
                              gpu(0).arch};
    CUcontext context = nullptr;
    RADDLE_CUDA(cuCtxGetCurrent, &context);
    static auto& kernels = *new std::vector<Kernel>;  // their modules go with their contexts
    kernels.emplace_back(source.name, compile(source), 0, context).launch({.blocks = 1, .threads = 1}, stream, &word);
  }

  /// Runs a split GEMM on the library's workspace, behind a kernel that is slow to write its alpha. `call_in` is
  /// current for the GEMM, and `context` for all else. The call must leave the thread's context as it was.
  static void expect_in_order(CUcontext context, CUstream stream, CUcontext call_in) {
    constexpr std::int64_t kSide = 256;
    constexpr std::size_t kCount = kSide * kSide;
    const ContextScope scope(context);
    CUdeviceptr memory = 0;
    std::vector<float> values(2 * kCount + 1, 1);  // A, D and alpha
    values.back() = 0;
    RADDLE_CUDA(cuMemAlloc, &memory, values.size() * sizeof(float));
    RADDLE_CUDA(cuMemcpyHtoD, memory, values.data(), values.size() * sizeof(float));
    check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
    auto* const first = static_cast<float*>(device_pointer(memory));
    const auto multiply = [&] {
      const ContextScope callers(call_in);
      const View a = row_major(first, DType::f32, kSide, kSide, Device::cuda());
      gemm(a, a.transposed(), row_major(first + kCount, DType::f32, kSide, kSide, Device::cuda()),
           {.alpha = Scalar::on_device(first + 2 * kCount)},
           {.stream = stream, .allow_tf32 = true, .schedule = {Split::serial, 2}});
      CUcontext current = nullptr;
      RADDLE_CUDA(cuCtxGetCurrent, &current);
      EXPECT_EQ(current, call_in);
    };
    multiply();  // loading a kernel may wait for the GPU, which would hide a wrong order
    RADDLE_CUDA(cuStreamSynchronize, stream);
    set_late(first + 2 * kCount, stream);
    multiply();
    RADDLE_CUDA(cuStreamSynchronize, stream);
    RADDLE_CUDA(cuMemcpyDtoH, values.data(), memory + kCount * sizeof(float), kCount * sizeof(float));
    values.resize(kCount);
    EXPECT_EQ(std::ranges::count(values, kSide), kCount) << "the first element is " << values[0];
    RADDLE_CUDA(cuMemFree, memory);
  }
};

TEST_F(Contexts, ACreatedContextRunsItsOwnWorkAfterAnotherWasDestroyed) {
  for (int round = 0; round < 3; ++round) {
    CUcontext context = nullptr;
    RADDLE_TEST_CUDA(cuCtxCreate, "cuCtxCreate_v2", 3020, &context, 0, device_handle(0));
    CUstream stream = nullptr;
    RADDLE_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    RADDLE_CUDA(cuCtxPopCurrent, &context);
    expect_in_order(context, nullptr, context);
    expect_in_order(context, stream, primary_context(0));
    RADDLE_TEST_CUDA(cuCtxDestroy, "cuCtxDestroy_v2", 4000, context);
  }
  expect_in_order(primary_context(0), nullptr, primary_context(0));
}

#if CUDA_VERSION >= 12050

/// A green context and a stream of it.
struct Green {
  explicit Green(unsigned least_sms) {
    const ContextScope scope(0);
    CUdevResource all{};
    CUdevResource part{};
    unsigned parts = 1;
    CUdevResourceDesc description = nullptr;
    RADDLE_CUDA(cuCtxGetDevResource, primary_context(0), &all, CU_DEV_RESOURCE_TYPE_SM);
    RADDLE_TEST_CUDA(cuDevSmResourceSplitByCount, "cuDevSmResourceSplitByCount", 12040, &part, &parts, &all, nullptr, 0,
                     least_sms);
    RADDLE_TEST_CUDA(cuDevResourceGenerateDesc, "cuDevResourceGenerateDesc", 12040, &description, &part, 1);
    RADDLE_TEST_CUDA(cuGreenCtxCreate, "cuGreenCtxCreate", 12040, &green, description, device_handle(0),
                     CU_GREEN_CTX_DEFAULT_STREAM);
    RADDLE_TEST_CUDA(cuGreenCtxStreamCreate, "cuGreenCtxStreamCreate", 12050, &stream, green, CU_STREAM_NON_BLOCKING,
                     0);
    RADDLE_CUDA(cuCtxFromGreenCtx, &context, green);
    sms = static_cast<int>(part.sm.smCount);
  }

  void destroy() const {
    RADDLE_CUDA(cuStreamDestroy, stream);
    RADDLE_TEST_CUDA(cuGreenCtxDestroy, "cuGreenCtxDestroy", 12040, green);
  }

  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  int sms = 0;
};

class GreenContexts : public Contexts {
 protected:
  void SetUp() override {
    if (cuda_device_count() == 0 || driver_version() < 12050) GTEST_SKIP() << "no GPU with green contexts";
  }
};

TEST_F(GreenContexts, WorkIsInOrderOnTheirStreamsWhetherOrNotTheyAreCurrent) {
  for (const unsigned sms : {32U, 8U}) {
    const Green green(sms);
    expect_in_order(green.context, nullptr, green.context);
    expect_in_order(green.context, green.stream, green.context);
    expect_in_order(green.context, green.stream, primary_context(0));
    green.destroy();
  }
}

TEST_F(GreenContexts, EachIsPlannedForItsOwnSms) {
  const int all = gpu(0).sms;
  const View large = row_major<void>(nullptr, DType::bf16, 8192, 8192, Device::cuda());
  for (const unsigned sms : {32U, 8U, 16U}) {
    const Green green(sms);
    const auto expect_fits = [&](CUstream stream) {
      const auto assembly = assembly_of(validate(large, large, large, {}, {}), {.stream = stream});
      EXPECT_EQ(assembly.gpu->sms, green.sms);
      EXPECT_LE(assembly.gemm.value().launch.blocks, 2 * green.sms);
      EXPECT_EQ(assembly.gpu->clusters[2] > 0, assembly.gpu->arch >= 90);
    };
    expect_fits(green.stream);
    {
      const ContextScope scope(green.context);
      expect_fits(nullptr);
    }
    EXPECT_EQ(gpu(0).sms, all);
    green.destroy();
  }
}

TEST_F(GreenContexts, TheyTakeThePrimaryContextsMemoryAndCanBeCaptured) {
  Product product = split_product();
  const Green green(16);
  const Options options{.stream = green.stream, .schedule = {Split::parallel, 4}};
  product.run(options);
  RADDLE_CUDA(cuStreamSynchronize, green.stream);
  EXPECT_TRUE(product.is_right());
  product.reset();
  {
    const ContextScope scope(green.context);
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    RADDLE_CUDA(cuStreamBeginCapture, green.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_NO_THROW(product.run(options));
    RADDLE_CUDA(cuStreamEndCapture, green.stream, &graph);
    RADDLE_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
    RADDLE_CUDA(cuGraphLaunch, executable, green.stream);
    RADDLE_CUDA(cuStreamSynchronize, green.stream);
    RADDLE_CUDA(cuGraphExecDestroy, executable);
    RADDLE_CUDA(cuGraphDestroy, graph);
  }
  EXPECT_TRUE(product.is_right());
  green.destroy();
}

#endif

}  // namespace
}  // namespace raddle::detail::cuda
