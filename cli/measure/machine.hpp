// What measuring needs of a device.
#pragma once

#include <cstring>

#include "cli/check/data.cuh"
#include "cli/check/reference.cuh"

namespace raddle::detail::cli {

/// Aligned to 256 bytes.
using Memory = std::shared_ptr<std::byte>;
using Work = std::function<void()>;

/// The host, for `cpu` and `sim`. A GPU overrides every step. All happens in the order of the calls.
class Machine {
 public:
  explicit Machine(Device own = Device::cpu()) : device(own) {}
  virtual ~Machine() = default;

  [[nodiscard]] bool is_gpu() const { return device.kind == Device::Kind::cuda; }

  virtual Memory allocate(std::size_t bytes);
  /// Sets every bit, which is a NaN in each floating-point type.
  virtual void poison(void* data, std::size_t bytes) { std::memset(data, 0xff, bytes); }
  /// Either side may be the host's memory or the machine's.
  virtual void copy(void* target, const void* source, std::size_t bytes) { std::memcpy(target, source, bytes); }
  /// Throws if an earlier fault has left the device unusable.
  virtual void wait() {}

  virtual void fill(const FillJob& job);
  /// Works out the job's sums.
  virtual void multiply(const GemmJob& job);
  virtual Tally compare(GemmJob job);
  /// On a GPU, queues a trivial kernel without programmatic dependent launch (PDL).
  virtual void run_foreign_kernel() {}

  /// Does not run `work`, but gives something that does: on a GPU, a graph's replay.
  virtual Work record(Work work) { return work; }
  /// Runs the windows back to back, and gives the microseconds that each took.
  virtual std::vector<double> time(const std::vector<Work>& windows);

  Device device;
  void* stream = nullptr;
  std::size_t cache_bytes = 0;  // of the cache that operands must be rotated past
};

/// With `fills_by_copies`, no kernel gives the operands their values.
std::unique_ptr<Machine> make_gpu_machine(int index, bool fills_by_copies = false);

/// All of check/kernels.cu, which has several entry points.
KernelSource check_kernels_source(int arch);

inline constexpr i64 kElementsInAPiece = 1 << 16;

/// Calls `job` with 0 to count - 1, a piece of that range to each thread at a time.
void for_each_index(i64 count, i64 piece, const auto& job) {
  run_in_parallel(static_cast<std::size_t>(ceil_div(count, piece)), [&](std::size_t number) {
    const i64 first = static_cast<i64>(number) * piece;
    for (i64 index = first; index < std::min(first + piece, count); ++index) job(index);
  });
}

}  // namespace raddle::detail::cli
