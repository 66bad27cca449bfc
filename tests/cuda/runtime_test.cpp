// First calls, threads, graphs, the library's own workspace, and what the back end refuses.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <future>
#include <iostream>
#include <latch>
#include <thread>

#include "raddle/error.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/workspace.hpp"
#include "tests/cuda/product.hpp"

namespace raddle::detail::cuda {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;
using testing::HasSubstr;

void expect_error(Error::Kind kind, const std::string& words, const std::function<void()>& work) {
  EXPECT_THAT(work, testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, kind),
                                                          testing::Property(&Error::what, HasSubstr(words)))));
}

template <class T>
T attribute_of(const void* address, CUpointer_attribute attribute) {
  T value{};
  void* answer = &value;
  RADDLE_CUDA(cuPointerGetAttributes, 1, &attribute, &answer, device_address(address));
  return value;
}

bool is_allocated(const void* address) {
  return attribute_of<unsigned>(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != 0;
}

class FirstCall : public GpuTest {
 protected:
  /// Runs `work` in a new process that has no kernel cache, and that must then exit in good order.
  static void expect_in_new_process(AssertionResult (*work)()) {
    testing::GTEST_FLAG(death_test_style) = "threadsafe";
    const auto run = [work] {
      setenv("RADDLE_CACHE_DIR", "/dev/null/none", 1);
      const AssertionResult result = work();
      std::cerr << result.message();
      std::exit(result ? 0 : 1);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }
};

TEST_F(FirstCall, ComesFromEightNewThreadsAtOnce) {
  expect_in_new_process([] {
    const std::array<Stream, 3> streams;  // shared, so that threads also meet on a stream's workspace
    std::vector<Product> products;
    for (unsigned seed = 1; seed <= 8; ++seed) products.push_back(split_product(seed));
    std::latch gate(8);
    std::atomic<bool> context_left_behind = false;
    std::vector<std::jthread> threads;
    threads.reserve(products.size());
    for (std::size_t i = 0; i < products.size(); ++i) {
      threads.emplace_back([&, i] {
        gate.arrive_and_wait();
        for (int repeat = 0; repeat < 50; ++repeat) products[i].run(split_options(streams[i % streams.size()]));
        CUcontext current = nullptr;
        RADDLE_CUDA(cuCtxGetCurrent, &current);
        if (current != nullptr) context_left_behind = true;
      });
    }
    threads.clear();
    for (const Product& product : products) {
      if (AssertionResult result = product.is_right(); !result) return result;
    }
    return context_left_behind ? AssertionFailure() << "a thread's context was changed" : AssertionSuccess();
  });
}

TEST_F(FirstCall, IsCapturedAndAddsOnlyItsKernels) {
  expect_in_new_process([] {
    const Stream stream;
    const Product product = split_product();
    const Graph graph(stream, [&] { product.run(split_options(stream)); });
    if (graph.nodes() != 2) return AssertionFailure() << graph.nodes() << " nodes for a product and its reduction";
    if (AssertionResult result = product.is_untouched(); !result) return result;
    graph.launch(stream);
    return product.is_right();
  });
}

TEST_F(FirstCall, IsCapturedAndForkedWhileItsOtherKernelsCompile) {
  expect_in_new_process([] {
    std::string cache = std::filesystem::temp_directory_path() / "raddle-test-XXXXXX";
    setenv("RADDLE_CACHE_DIR", mkdtemp(cache.data()), 1);
    setenv("RADDLE_BACKGROUND_JOBS", "2", 1);
    const Stream stream;
    const Product product(64, 256, 256);
    const Graph graph(stream, [&] { product.run({.stream = stream.get()}); });
    const pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
    graph.launch(stream);
    // The call's own kernel and the probe of clusters are two, and each job has a lock.
    while (std::distance(std::filesystem::directory_iterator(cache), {}) < 3) std::this_thread::yield();
    std::error_code ignored;
    std::filesystem::remove_all(cache, ignored);
    return product.is_right();
  });
}

using Runtime = GpuTest;

TEST_F(Runtime, DescribesTheGpu) {
  const Gpu& found = gpu(0);
  EXPECT_GT(found.l2_bytes, 0);
  EXPECT_GT(found.dram_bytes_per_second, 1e10);
  EXPECT_LE(found.shared_bytes_per_block, found.shared_bytes_per_sm);
  EXPECT_EQ(found.clusters[1], found.arch >= 90 ? found.sms : 0);
  for (std::size_t size = 2; found.arch >= 90 && size < found.clusters.size(); ++size) {
    EXPECT_GT(found.clusters[size], 0) << size;
    EXPECT_LE(found.clusters[size] * static_cast<int>(size), found.sms) << size;
  }
  for (const int index : {-1, cuda_device_count()}) {
    expect_error(Error::Kind::invalid_argument, "cuda:" + std::to_string(index), [&] { gpu(index); });
  }
}

TEST_F(Runtime, ARememberedTensorMapIsTheOneThatANewThreadGets) {
  if (gpu(0).arch != 90) GTEST_SKIP() << "needs sm_90";
  const DeviceBuffer memory(1 << 20);
  std::vector<TensorMapSpec> specs(7, {memory.data(), DType::f32, false, {64, 64, 1}, {256, 16}, {8, 8, 1}, 32});
  specs[1].base = memory.data() + 256;
  specs[2].round_to_tf32 = true;
  specs[3].extents[1] = 60;
  specs[4].stride_bytes[0] = 512;
  specs[5].box[0] = 4;
  specs[6].swizzle_bytes = 0;
  const auto encode = [&](std::size_t which) {
    const ContextScope scope(0);
    return std::to_array(encode_tensor_map(specs.at(which)).opaque);
  };
  for (const std::size_t which : std::vector<std::size_t>{0, 0, 1, 0, 2, 0, 2, 3, 0, 4, 0, 5, 0, 6, 6, 5, 1}) {
    EXPECT_EQ(encode(which), std::async(std::launch::async, encode, which).get()) << which;
  }
}

TEST_F(Runtime, TwoGraphsFromOneStreamReplayAtOnce) {
  const std::array<Stream, 2> streams;
  std::array products{split_product(1), split_product(2)};
  for (const Split split : {Split::serial, Split::parallel}) {
    Options options = split_options(streams[0], split);
    options.sm_limit = gpu(0).sms / 2;  // leaves room for the other
    const auto capture = [&](const Product& product) {
      return Graph(streams[0], [&] {
        for (int repeat = 0; repeat < 20; ++repeat) product.run(options);
      });
    };
    const std::array graphs{capture(products[0]), capture(products[1])};
    for (int round = 0; round < 10; ++round) {
      for (Product& product : products) product.reset();
      graphs[0].launch(streams[0]);
      graphs[1].launch(streams[1]);
      for (const Product& product : products) ASSERT_TRUE(product.is_right());
    }
  }
}

TEST_F(Runtime, AGraphsScratchIsItsOwnAndLivesAsLongAsItsExecutable) {
  constexpr std::size_t kBytes = std::size_t{64} << 20;
  static Workspaces& workspaces = *new Workspaces(0);
  const ContextScope scope(0);
  const Stream stream;
  const auto lease = [&](std::size_t bytes) { return Workspaces::Lease(workspaces, bytes, stream.get()).get(); };
  const auto capture = [&](void*& scratch) {
    return Graph(stream, [&] {
      scratch = lease(kBytes);
      EXPECT_EQ(lease(kBytes / 4), scratch);
      RADDLE_CUDA(cuMemsetD8Async, device_address(scratch), 1, kBytes, stream.get());
    });
  };
  void* short_lived = nullptr;
  void* long_lived = nullptr;
  const Graph survivor = capture(long_lived);
  EXPECT_EQ(capture(short_lived).nodes(), 1);
  EXPECT_NE(short_lived, long_lived);

  // The driver tells of a graph's end from another thread, some time later.
  for (int attempt = 0; attempt < 3000 && is_allocated(short_lived); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    workspaces.collect_garbage(stream.get());
    stream.synchronize();
  }
  EXPECT_FALSE(is_allocated(short_lived));
  ASSERT_TRUE(is_allocated(long_lived));
  survivor.launch(stream);
  stream.synchronize();
}

TEST_F(Runtime, ACallDoesNotWaitForTheGpu) {
  const Stream stream;
  const Stream unused;
  Product product = split_product();
  Product other = split_product(2);
  product.run(split_options(stream));
  product.reset();
  {
    const Graph leaves_garbage(stream, [&] { product.run(split_options(stream)); });
  }
  {
    const Occupier occupier(1, stream);
    product.run(split_options(stream));
    other.run(split_options(unused));  // allocates
    EXPECT_TRUE(occupier.still_there());
  }
  EXPECT_TRUE(product.is_right());
  EXPECT_TRUE(other.is_right());
}

TEST_F(Runtime, ACallDoesNotDisturbAnotherThreadsCapture) {
  const Stream capturing;
  const Stream eager;
  const Product captured = split_product(1);
  const Product product = split_product(2);
  const Graph graph(capturing, [&] {
    captured.run(split_options(capturing));
    std::jthread([&] { EXPECT_NO_THROW(product.run(split_options(eager))); }).join();
  });
  graph.launch(capturing);
  EXPECT_TRUE(captured.is_right());
  EXPECT_TRUE(product.is_right());
}

TEST_F(Runtime, StreamsMayBeDestroyedWithWorkOnThem) {
  std::vector<Product> products;
  for (unsigned seed = 1; seed <= Workspaces::kKeptStreams + 4; ++seed) products.push_back(split_product(seed));
  for (const Product& product : products) {
    const Stream stream;
    for (int repeat = 0; repeat < 10; ++repeat) product.run(split_options(stream));
  }
  for (const Product& product : products) EXPECT_TRUE(product.is_right());
}

TEST_F(Runtime, TheDefaultStreamsWork) {
  Product product = split_product();
  Options options = split_options(Stream());
  for (CUstream stream : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    product.reset();
    options.stream = stream;
    product.run(options);
    EXPECT_TRUE(product.is_right()) << stream;
  }
}

TEST_F(Runtime, AHugeWorkspaceIsGivenBack) {
  static Workspaces& workspaces = *new Workspaces(0);
  const ContextScope scope(0);
  const Stream stream;
  CUmemoryPool pool = nullptr;
  {
    const Workspaces::Lease lease(workspaces, std::size_t{2} << 30, stream.get());
    pool = attribute_of<CUmemoryPool>(lease.get(), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
  }
  stream.synchronize();
  cuuint64_t held = 0;
  RADDLE_CUDA(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &held);
  EXPECT_LT(held, std::size_t{512} << 20);
}

TEST_F(Runtime, RunningOutOfMemoryGivesTheSize) {
  constexpr std::size_t kBytes = std::size_t{1} << 40;
  const std::string size = std::to_string(kBytes) + " bytes";
  static Workspaces& workspaces = *new Workspaces(0);
  const ContextScope scope(0);
  const Stream stream;
  const auto lease = [&] { const Workspaces::Lease held(workspaces, kBytes, stream.get()); };
  expect_error(Error::Kind::out_of_memory, size, [] { const DeviceBuffer buffer(kBytes); });
  expect_error(Error::Kind::out_of_memory, size, lease);
  expect_error(Error::Kind::out_of_memory, size, [&] { const Graph graph(stream, lease); });

  const Product product = split_product();
  product.run(split_options(stream));
  EXPECT_TRUE(product.is_right());
}

TEST_F(Runtime, HostPointersAreRefusedByName) {
  const Stream stream;
  const Product product = split_product();
  std::vector<std::byte> host = product.image();
  const Call stray = product.call_at(host.data());
  const auto expect_refusal = [&](const std::string& name, const std::function<void(Call&, Options&)>& spoil) {
    Call call = product.call();
    Options options = split_options(stream);
    spoil(call, options);
    expect_error(Error::Kind::invalid_argument, "gemm: " + name + " is at 0x", [&] { call(options); });
  };
  expect_refusal("A", [&](Call& call, Options&) { call.a = stray.a; });
  expect_refusal("B", [&](Call& call, Options&) { call.b = stray.b; });
  expect_refusal("D", [&](Call& call, Options&) { call.d = stray.d; });
  expect_refusal("C", [&](Call& call, Options&) { call.epilogue.c = stray.epilogue.c; });
  expect_refusal("bias", [&](Call& call, Options&) { call.epilogue.bias = stray.epilogue.bias; });
  expect_refusal("alpha", [&](Call& call, Options&) { call.epilogue.alpha = stray.epilogue.alpha; });
  expect_refusal("beta", [&](Call& call, Options&) { call.epilogue.beta = stray.epilogue.beta; });
  std::vector<std::byte> workspace(std::size_t{32} << 20);
  expect_refusal("workspace", [&](Call&, Options& options) {
    options.workspace = workspace.data();
    options.workspace_bytes = workspace.size();
  });
  EXPECT_TRUE(product.is_untouched());
}

TEST_F(Runtime, PinnedHostMemoryIsAccepted) {
  const Stream stream;
  const Product product = split_product();
  const PinnedBuffer pinned(product.image().size());
  std::copy(product.image().begin(), product.image().end(), pinned.data());
  Call call = product.call_at(pinned.data());
  call.d = product.call().d;
  call(split_options(stream));
  EXPECT_TRUE(product.is_right());
}

TEST_F(Runtime, MemoryAllocatedInsideACaptureIsAccepted) {
  const Stream stream;
  Product product = split_product();
  const std::size_t bytes = product.image().size();
  const Graph graph(stream, [&] {
    CUdeviceptr copy = 0;
    RADDLE_CUDA(cuMemAllocAsync, &copy, bytes, stream.get());
    RADDLE_CUDA(cuMemcpyAsync, copy, device_address(product.arena().data()), bytes, stream.get());
    Call call = product.call_at(static_cast<std::byte*>(device_pointer(copy)));
    call.d = product.call().d;
    call(split_options(stream));
    RADDLE_CUDA(cuMemFreeAsync, copy, stream.get());
  });
  graph.launch(stream);
  EXPECT_TRUE(product.is_right());
}

TEST_F(Runtime, AnotherGpusMemoryAndStreamAreRefused) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const Product product = split_product();
  const DeviceBuffer elsewhere(product.image().size(), 1);
  expect_error(Error::Kind::invalid_argument, "memory of cuda:1", [&] { product.call_at(elsewhere.data())({}); });
  expect_error(Error::Kind::invalid_argument, "belongs to cuda:1", [&] { product.run(split_options(Stream(1))); });
  EXPECT_TRUE(product.is_untouched());
}

TEST_F(Runtime, AForkedChildIsRefused) {
  const Stream stream;
  const Product product = split_product();
  product.run(split_options(stream));
  stream.synchronize();
  const pid_t child = fork();
  if (child == 0) {
    try {
      product.run(split_options(stream));
    } catch (const Error& error) {
      _exit(error.kind() == Error::Kind::unavailable && cuda_device_count() == 0 ? 0 : 1);
    }
    _exit(2);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(product.is_right());
}

}  // namespace
}  // namespace raddle::detail::cuda
