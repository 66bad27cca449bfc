// What measuring needs of a device. The GPU and the host each supply it.
#pragma once

#include <functional>
#include <memory>

#include "cli/check/arithmetic.cuh"

namespace raddle::detail::cli {

/// Aligned to 256 bytes.
using Memory = std::shared_ptr<std::byte>;

using Work = std::function<void()>;

/// Everything happens in the order of the calls. On a GPU, only what returns a result waits.
class Machine {
 public:
  virtual ~Machine() = default;

  [[nodiscard]] virtual Device device() const = 0;
  [[nodiscard]] bool is_gpu() const { return device().kind == Device::Kind::cuda; }
  /// For Options::stream.
  [[nodiscard]] virtual void* stream() const = 0;
  /// The cache that operands must be rotated past; 0 for none.
  [[nodiscard]] virtual std::size_t cache_bytes() const = 0;

  virtual Memory allocate(std::size_t bytes) = 0;
  /// Sets every bit, which is a NaN in each floating-point type.
  virtual void poison(void* data, std::size_t bytes) = 0;
  virtual void read(void* target, const void* source, std::size_t bytes) = 0;
  virtual void write(void* target, const void* source, std::size_t bytes) = 0;
  /// Throws if an earlier fault has left the device unusable.
  virtual void wait() = 0;

  virtual void fill(const FillJob& job) = 0;
  virtual void compute_reference(const ReferenceJob& job) = 0;
  virtual Tally compare(CompareJob job) = 0;

  /// Does not run `work`, but gives something that does: on a GPU, a graph's replay.
  virtual Work record(Work work) = 0;
  /// Runs the windows back to back, and gives the microseconds that each took.
  virtual std::vector<double> time(const std::vector<Work>& windows) = 0;
};

/// How a GPU's operands get their values: from a kernel, or by copies.
enum class Filling : unsigned char { in_place, from_host };

/// Does the job on the host, and writes the values to the machine's memory.
void fill_from_host(Machine& machine, const FillJob& job);

std::unique_ptr<Machine> make_gpu_machine(int index, Filling filling = Filling::in_place);
/// For `cpu` and `sim`.
std::unique_ptr<Machine> make_host_machine(Device device);

inline constexpr i64 kElementsInAPiece = 1 << 16;

/// Calls `job` with 0 to count - 1, a piece of that range to each thread at a time.
template <class Job>
void for_each_index(i64 count, i64 piece, const Job& job) {
  run_in_parallel(static_cast<std::size_t>(ceil_div(count, piece)), [&](std::size_t number) {
    const i64 first = static_cast<i64>(number) * piece;
    for (i64 index = first; index < std::min(first + piece, count); ++index) job(index);
  });
}

}  // namespace raddle::detail::cli
