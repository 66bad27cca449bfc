// raddle::Kernel from C++, and what NVRTC makes of users' sources. The Python tests cover the simulator's reports.
#include "raddle/kernel.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>

#include "kernels/lib/cuda/signature.cuh"
#include "raddle/error.hpp"
#include "src/backend/cuda/user_function.hpp"
#include "tests/support/paths.hpp"

namespace raddle {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kReverse = R"(#include <cstdint>
#include <cuda_fp16.h>
template <bool Waits>
__global__ void reverse(const float* __restrict__ in, float* out, half2* unused, uint32_t count, double scale) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = in[threadIdx.x];
  if (Waits) __syncthreads();
  out[threadIdx.x] = scale * staged[count - 1 - threadIdx.x];
})";

class UserKernel : public testing::Test {
 protected:
  UserKernel() { std::iota(in_.begin(), in_.end(), 0.0F); }

  static constexpr KernelLaunch kLaunch{.grid = 1, .block = 64, .shared_bytes = 256};
  std::array<float, 64> in_{};
  std::array<float, 64> out_{};
  const ConstView input_ = row_major(std::as_const(in_).data(), DType::f32, 1, 64, Device::cpu());
  const View output_ = row_major(out_.data(), DType::f32, 1, 64, Device::cpu());
};

TEST_F(UserKernel, RunsAndCountsOnTheSimulator) {
  const Kernel reverse(kReverse, "reverse<true>");
  reverse(kLaunch, {input_, output_, nullptr, out_.size(), 0.5});
  for (std::size_t i = 0; i < 64; ++i) EXPECT_EQ(out_[i], in_[63 - i] / 2);
  const KernelCounts counts = reverse.count(kLaunch, {input_, output_, nullptr, 64, 1});
  ASSERT_EQ(counts.lines.size(), 2U);
  EXPECT_EQ(counts.lines[1].file, "reverse.cu");
  EXPECT_EQ(counts.lines[1].line, 8);
  EXPECT_EQ(counts.lines[1].shared_wavefronts, 2);
}

TEST_F(UserKernel, ReportsARaceInTheNamedFile) {
  const Kernel reverse(kReverse, "reverse<false>", "mine.cu");
  EXPECT_THAT(
      [&] {
        reverse(kLaunch, {input_, output_, nullptr, 64, 1});
      },
      ThrowsMessage<Error>(ContainsRegex("mine.cu:6: a store .* data race with a load by .* mine.cu:8")));
}

TEST_F(UserKernel, RefusesAConstViewWhereItMayWrite) {
  EXPECT_THAT(
      [&] {
        Kernel(kReverse, "reverse<true>")(kLaunch, {input_, input_, nullptr, 64, 1});
      },
      ThrowsMessage<Error>(HasSubstr("argument 2 (out) is a ConstView")));
}

detail::cuda::CompiledUserKernel compile_for_gpu(const std::string& text, const std::string& name) {
  return detail::cuda::compile(detail::checked_source(text, name, ""), 90);
}

TEST(UserKernelForNvrtc, HasItsSymbolAndItsParameters) {
  using detail::Parameter;
  using enum Parameter::Kind;
  const auto kernel = compile_for_gpu(kReverse, "reverse<true>");
  EXPECT_THAT(kernel.symbol, HasSubstr("reverseILb1E"));
  EXPECT_THAT(kernel.codes, ElementsAre(Parameter{floating, 4, 4, true}.code(), Parameter{floating, 4, 4}.code(),
                                        Parameter{floating, 2, 4}.code(), Parameter{unsigned_integer, 4}.code(),
                                        Parameter{floating, 8}.code()));
}

TEST(UserKernelForNvrtc, ErrorsPointIntoTheSource) {
  EXPECT_THAT([] { compile_for_gpu("#include <math.h>\n__global__ void k() {\n  missing();\n}", "k"); },
              ThrowsMessage<Error>(ContainsRegex("k.cu:3: error.*missing")));
  EXPECT_THAT([] { compile_for_gpu("__global__ void k() {}", "other"); },
              ThrowsMessage<Error>(HasSubstr("must have one __global__ function 'other'")));
}

TEST(UserKernelForNvrtc, LeavesOutHostCodeAndHasTheUsualNames) {
  const std::string program = R"(#include <torch/extension.h>
#include <algorithm>
#include <cmath>
#include <vector>
using namespace std;
constexpr int kThreads = std::max(32, 64);
static_assert(kThreads == 64 && INT64_MIN + INT64_MAX == -1 && UINT32_MAX + 1 == 0 && CHAR_BIT == 8);
static_assert(int(1e6 * M_SQRT2 * M_SQRT1_2 * M_LN2 * M_LOG2E + 0.5) == 1000000);
__global__ void gelu(float* x) { *x *= max(0.5F, 0.0F) * (1 + std::erf(*x * float(M_SQRT1_2))); }
std::vector<float> expected(kThreads);
int main() { gelu<<<1, kThreads>>>(nullptr); })";
  EXPECT_THAT(compile_for_gpu(program, "gelu").symbol, HasSubstr("gelu"));
}

TEST(UserKernelForNvrtc, TheTutorialNeitherSpillsNorSerialisesItsWgmmas) {
  int steps = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(std::filesystem::path(RADDLE_SOURCE_DIR) / "examples/tutorial")) {
    if (file.path().extension() != ".cu") continue;
    std::ostringstream text;
    text << std::ifstream(file.path()).rdbuf();
    const std::string name = file.path().stem().string().substr(3);
    EXPECT_THAT(detail::cuda::diagnose(compile_for_gpu(text.str(), name).compiled).faults, IsEmpty()) << name;
    ++steps;
  }
  EXPECT_GT(steps, 0);
}

}  // namespace
}  // namespace raddle
