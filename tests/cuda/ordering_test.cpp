// What a kernel may assume of its neighbours: nothing is ready before it waits, and few SMs may be free.
#include <fmt/core.h>

#include <array>
#include <bit>
#include <vector>

#include "kernels/gemm/names.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/jit/parallel.hpp"
#include "tests/cuda/product.hpp"

namespace raddle::detail::cuda {
namespace {

struct Way {
  const char* kernel;
  Split split;
  int slices = 0;

  [[nodiscard]] Options options(const Stream& stream) const {
    return {.stream = stream.get(), .kernel = kernel, .schedule = {.split = split, .slices = slices}};
  }
  [[nodiscard]] std::string name() const { return fmt::format("{} {} {}", kernel, name_of(split), slices); }
};

/// Each mainloop with each way of adding up that this GPU has. Clusters are of 2, which any 12 free SMs can hold.
std::vector<Way> ways() {
  std::vector<Way> result;
  for (const char* kernel : {"multistage", "cooperative", "pingpong"}) {
    result.insert(result.end(), {{kernel, Split::none},
                                 {kernel, Split::serial, 2},
                                 {kernel, Split::parallel, 2},
                                 {kernel, Split::stream_k},
                                 {kernel, Split::hybrid}});
    if (gpu(0).arch != 90) return result;
  }
  result.insert(result.end(), {{"", Split::cluster, 2}, {"", Split::automatic}});
  return result;
}

/// Compiles on all cores, and loads.
void run_each(const Product& product, const std::vector<Way>& all, const Stream& stream) {
  run_in_parallel(all.size(), [&](std::size_t i) { product.run(all[i].options(stream)); });
  stream.synchronize();
}

constexpr const char* kLateCopy = R"(
  #include "kernels/lib/arch/arch.cuh"
  using namespace raddle::detail;
  struct Params {
    uint4* target;
    const uint4* source;
    u64 count;
  };
  RADDLE_KERNEL(late_copy, Params, 1024, 1) {
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const long long start = clock64();
    while (clock64() - start < 2'000'000) __nanosleep(1000);
    for (u64 i = blockIdx.x * 1024 + threadIdx.x; i < params.count; i += gridDim.x * 1024) {
      params.target[i] = params.source[i];
    }
  })";

/// The kernel ahead lets the product start at once, and a millisecond later writes every input, and NaN over D. A read
/// before the wait sees NaN, and a write before it is lost.
void expect_waits_for_producer(Product& product, const std::vector<Way>& all) {
  const Stream stream;
  static const Kernel late_copy({"late_copy", kLateCopy, gpu(0).arch});
  DeviceBuffer source(product.image().size());
  source.upload(product.image().data(), source.size());
  const struct {
    void* target;
    const void* source;
    u64 count;
  } params{product.arena().data(), source.data(), source.size() / 16};

  run_each(product, all, stream);
  for (const Way& way : all) {
    const auto work = [&] {
      // In a graph, the product starts early only behind a kernel that does.
      late_copy.launch({.blocks = 4, .threads = 1024}, stream.get(), &params);
      late_copy.launch({.blocks = 4, .threads = 1024, .dependent = gpu(0).arch >= 90}, stream.get(), &params);
      product.run(way.options(stream));
    };
    product.arena().fill(0xff);
    work();
    EXPECT_TRUE(product.is_right()) << way.name();
    product.arena().fill(0xff);
    const Graph graph(stream, work);
    graph.launch(stream);
    EXPECT_TRUE(product.is_right()) << way.name() << ", in a graph";
  }
}

using Ordering = GpuTest;

TEST_F(Ordering, ADependentLaunchWaitsBeforeItReadsOrWrites) {
  Product product = split_product();
  expect_waits_for_producer(product, ways());
}

TEST_F(Ordering, SoDoesOneThatRepacks) {
  Product product(255, 257, 1023);
  expect_waits_for_producer(product, {{"", Split::none}, {"", Split::parallel, 2}});
}

#if CUDA_VERSION >= 12040
TEST_F(Ordering, ACapturedCallStartsEarlyOnlyBehindAKernelThatLetsIt) {
  if (gpu(0).arch < 90 || driver().cuGraphNodeGetDependencies == nullptr) GTEST_SKIP() << "no programmatic edges";
  const Stream stream;
  const Kernel foreign(cluster_probe(gpu(0).arch));
  const Product product(64, 64, 64);
  const Options options{.stream = stream.get(), .schedule = {Split::none}};
  const auto starts_early = [&] {
    product.run(options);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* newest = nullptr;
    std::size_t count = 0;
    RADDLE_CUDA(cuStreamGetCaptureInfo, stream.get(), &status, nullptr, nullptr, &newest, &count);
    CUgraphNode before = nullptr;
    CUgraphEdgeData edge{};
    RADDLE_CUDA(cuGraphNodeGetDependencies, *newest, &before, &edge, &count);
    return edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  };
  const Graph graph(stream, [&] {
    foreign.launch({.blocks = 1, .threads = 1}, stream.get(), &options);
    EXPECT_FALSE(starts_early());
    EXPECT_TRUE(starts_early()) << "behind a call of its own";
    foreign.launch({.blocks = 1, .threads = 1, .dependent = true}, stream.get(), &options);
    EXPECT_TRUE(starts_early()) << "behind a dependent launch";
  });
}
#endif

/// X is multiplied again and again by the matrix that rotates its columns, between two buffers: each call reads what
/// the last one wrote, and overwrites what the last one read, in its operands and in the workspace.
void expect_chain_rotates(std::size_t size, const Way& way) {
  constexpr std::size_t kLinks = 20;
  constexpr u16 kOne = 0x3f80;
  std::vector<u16> start(size * size);
  std::vector<u16> rotation(size * size);
  std::vector<u16> expected(size * size);
  for (std::size_t row = 0; row < size; ++row) {
    rotation[row * size + (row + 1) % size] = kOne;
    for (std::size_t column = 0; column < size; ++column) {
      start[row * size + column] = static_cast<u16>(kOne + (row * 31 + column) % 509);
      expected[row * size + (column + kLinks) % size] = start[row * size + column];
    }
  }
  const std::size_t bytes = start.size() * sizeof(u16);
  std::array buffers{DeviceBuffer(bytes), DeviceBuffer(bytes), DeviceBuffer(bytes)};
  buffers[2].upload(rotation.data(), bytes);
  const auto view = [&](std::size_t which) {
    const auto extent = static_cast<std::int64_t>(size);
    return row_major(buffers[which].data(), DType::bf16, extent, extent, Device::cuda());
  };
  const Stream stream;
  const std::function<void()> chain = [&] {
    for (std::size_t link = 0; link < kLinks; ++link) {
      gemm(view(link % 2), view(2), view(1 - link % 2), {}, way.options(stream));
    }
  };
  const Graph graph(stream, chain);
  for (const auto& work : {chain, std::function<void()>([&] { graph.launch(stream); })}) {
    buffers[0].upload(start.data(), bytes);
    buffers[1].fill(0xff);
    work();
    std::vector<u16> found(start.size());
    buffers[0].download(found.data(), bytes);
    EXPECT_TRUE(found == expected) << size << ", " << way.name();
  }
}

TEST_F(Ordering, ChainsOfProductsFeedEachOther) {
  for (const Way& way : {Way{"", Split::none}, Way{"", Split::serial, 2}, Way{"", Split::parallel, 2}}) {
    expect_chain_rotates(384, way);
    expect_chain_rotates(385, way);  // with repacks
  }
}

TEST_F(Ordering, SplitsFinishWhileAnotherStreamHoldsAllButTwelveSms) {
  const Stream stream;
  const Stream other;
  Product product(1536, 1664, 512);  // more than a wave of tiles
  const std::vector<Way> all = ways();
  run_each(product, all, stream);
  for (const Way& way : all) {
    product.reset();
    {
      const Occupier occupier(gpu(0).sms - 12, other);
      product.run(way.options(stream));
      stream.synchronize();
      ASSERT_TRUE(occupier.still_there()) << way.name() << " waited for SMs that were taken";
    }
    EXPECT_TRUE(product.is_right()) << way.name();
  }
}

}  // namespace
}  // namespace raddle::detail::cuda
