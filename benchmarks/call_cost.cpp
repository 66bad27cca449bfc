// What a call costs the host: the first one in a process, and a repeated one. It needs a GPU and takes no arguments.
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <vector>

#include "raddle/gemm.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/resources.hpp"

namespace {

namespace cuda = raddle::detail::cuda;

template <class Work>
double microseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// A bf16 product of zeros.
class Product {
 public:
  Product(std::int64_t m, std::int64_t n, std::int64_t k)
      : memory_(static_cast<std::size_t>(2 * (m * k + k * n + m * n))),
        a_(raddle::row_major(memory_.data(), raddle::DType::bf16, m, k, raddle::Device::cuda())),
        b_(raddle::column_major(memory_.data() + 2 * m * k, raddle::DType::bf16, k, n, raddle::Device::cuda())),
        d_(raddle::row_major(memory_.data() + 2 * (m + n) * k, raddle::DType::bf16, m, n, raddle::Device::cuda())) {
    memory_.fill(0);
  }

  void run(const raddle::Options& options) const { raddle::gemm(a_, b_, d_, {}, options); }
  [[nodiscard]] raddle::Plan plan(const raddle::Options& options) const {
    return raddle::plan(a_, b_, d_, {}, options);
  }

 private:
  cuda::DeviceBuffer memory_;
  raddle::ConstView a_;
  raddle::ConstView b_;
  raddle::View d_;
};

void time_first_call(const char* label) {
  const double start = microseconds_of([] { cuda::synchronize(); });
  const Product product(4096, 4096, 4096);
  const double call = microseconds_of([&] { product.run({}); });
  cuda::synchronize();
  fmt::print("{:<44}{:8.1f} ms, after {:.0f} ms of CUDA's own start\n", label, call / 1e3, start / 1e3);
}

/// Bursts are short and start on an idle stream, since a full launch queue would make the host wait for the GPU.
void time_repeated(const char* label, const cuda::Stream& stream, const std::function<void()>& call) {
  constexpr int kBurst = 64;
  std::vector<double> times(200);
  for (double& time : times) {
    stream.synchronize();
    time = microseconds_of([&] {
      for (int i = 0; i < kBurst; ++i) call();
    });
  }
  std::sort(times.begin(), times.end());
  const auto percentile = [&](std::size_t percent) { return times[times.size() * percent / 100] / kBurst; };
  fmt::print("{:<44}{:8.2f} us median, {:.2f} to {:.2f} from the 10th to the 90th percentile\n", label, percentile(50),
             percentile(10), percentile(90));
}

void time_repeated_calls() {
  const cuda::ContextScope scope(0);  // as in any program that uses the CUDA runtime
  const cuda::Stream stream;
  const cuda::Kernel empty({"empty", "extern \"C\" __global__ void empty(int) {}", cuda::gpu(0).arch});
  const int argument = 0;
  time_repeated("bare cuLaunchKernelEx", stream,
                [&] { empty.launch_in_context({.blocks = 1, .threads = 32}, stream.get(), &argument); });

  const Product product(256, 256, 1024);
  raddle::Options options{.stream = stream.get(), .schedule = {.split = raddle::Split::none}};
  const auto call = [&] { product.run(options); };
  time_repeated("repeated call, no workspace", stream, call);

  options.schedule = {.split = raddle::Split::serial, .slices = 2};
  time_repeated("repeated call, the library's workspace", stream, call);

  const cuda::DeviceBuffer workspace(product.plan(options).workspace_bytes());
  options.workspace = workspace.data();
  options.workspace_bytes = workspace.size();
  time_repeated("repeated call, the caller's workspace", stream, call);
  stream.synchronize();
}

/// The parent never starts CUDA or NVRTC, so each child meets them fresh.
bool in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    int code = EXIT_SUCCESS;
    try {
      work();
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
      code = EXIT_FAILURE;
    }
    std::exit(code);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main() {
  std::string cache = std::filesystem::temp_directory_path() / "raddle-call-cost-XXXXXX";
  if (mkdtemp(cache.data()) == nullptr) {
    std::perror(cache.c_str());
    return EXIT_FAILURE;
  }
  setenv("RADDLE_CACHE_DIR", cache.c_str(), 1);
  setenv("RADDLE_BACKGROUND_JOBS", "0", 1);  // compilers would slow the host while it is timed
  setenv("CUDA_CACHE_DISABLE", "1", 1);      // NVRTC has a cache of its own, which would warm the cold call
  const bool passed = in_child([] { time_first_call("first call, empty cache"); }) &&
                      in_child([] { time_first_call("first call, warm cache"); }) && in_child(time_repeated_calls);
  std::filesystem::remove_all(cache);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
