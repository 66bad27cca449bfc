// Your own CUDA kernels, compiled at run time. They run on the GPU, or on the simulator if their tensors are the
// host's.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle {

namespace detail {
class UserKernel;
}

struct Dim3 {
  constexpr Dim3(int width = 1, int height = 1, int depth = 1)  // NOLINT(google-explicit-constructor)
      : x(width), y(height), z(depth) {}

  int x, y, z;
};

struct KernelLaunch {
  Dim3 grid;
  Dim3 block;
  int cluster = 1;       ///< Blocks in a cluster, along x.
  int shared_bytes = 0;  ///< Of dynamic shared memory.
};

/// Becomes a `raddle::device::TensorMap` parameter, through which TMA moves boxes of the tensor.
struct TensorMapArgument {
  View tensor;            ///< Of 1 to 3 axes, the last of them contiguous.
  std::vector<int> box;   ///< An extent for each axis.
  int swizzle_bytes = 0;  ///< 32, 64 or 128; 0 for none.
};

/// A tensor of a type that DType lacks. The view's type gives only the size of the elements.
struct ReinterpretedView {
  enum class As : unsigned char { integers, floats };

  View view;
  As as = As::integers;
};

/// A view becomes a pointer to its first element. A ConstView fits only a pointer to const.
struct KernelArgument {
  // NOLINTBEGIN(google-explicit-constructor)
  KernelArgument(std::nullptr_t) {}
  KernelArgument(const View& view) : value(view) {}
  KernelArgument(const ConstView& view) : value(view) {}
  KernelArgument(const ReinterpretedView& view) : value(view) {}
  KernelArgument(const TensorMapArgument& map) : value(map) {}
  KernelArgument(double number) : value(number) {}
  template <std::signed_integral T>
  KernelArgument(T number) : value(std::int64_t{number}) {}
  template <std::unsigned_integral T>
  KernelArgument(T number) : value(std::uint64_t{number}) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::nullptr_t, std::int64_t, std::uint64_t, double, View, ConstView, ReinterpretedView,
               TensorMapArgument>
      value;
};

/// What one line of a kernel asked of memory. A request is one instruction of one warp, or one row of a TMA box.
struct LineCounts {
  std::string file;
  int line = 0;
  std::int64_t shared_wavefronts = 0;  ///< Passes over the banks of shared memory.
  std::int64_t bank_conflicts = 0;     ///< Those passes that a layout without conflicts would not need.
  std::int64_t global_requests = 0;
  std::int64_t global_sectors = 0;  ///< Of 32 bytes, added up over the requests.
};

struct KernelCounts {
  std::vector<LineCounts> lines;
  std::int64_t dram_read_bytes = 0;  ///< What misses the L2 of the CacheModel.
};

/// By default an H100 with one block on each SM. Each half of its 50 MiB of L2 keeps its own copy of what it reads.
struct CacheModel {
  int resident_blocks = 132;
  std::int64_t l2_bytes = 25 << 20;
};

/// Copies share what has been compiled, and any number of threads may launch at once.
class Kernel {
 public:
  /// `name` is that of a `__global__` function, with its template arguments if it has any. Errors call the source
  /// `file`, which is by default the function's name and ".cu". Nothing is compiled before the first launch.
  Kernel(std::string source, std::string name, std::string file = {});

  /// Queues the kernel on the tensors' GPU. If they are the host's, or there are none, it simulates the kernel, and
  /// throws Error (failed) for a race or a stray access. Of the options, only `stream` and `arch` count.
  void operator()(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                  const Options& options = {}) const;

  /// Simulates the kernel likewise, and counts.
  [[nodiscard]] KernelCounts count(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                                   const CacheModel& cache = {}, const Options& options = {}) const;

 private:
  std::shared_ptr<detail::UserKernel> kernel_;
};

}  // namespace raddle
