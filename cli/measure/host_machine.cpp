#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "cli/measure/machine.hpp"
#include "cli/measure/sets.hpp"
#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr i64 kBandColumns = 64;
constexpr i64 kPanelDepth = 256;

/// Adds up one band of the columns of one matrix of the product. A panel of B at a time is widened and stays in cache.
void multiply_band(const ReferenceJob& job, i64 batch, i64 first_column) {
  const i64 columns = std::min(kBandColumns, job.n - first_column);
  std::vector<double> storage(kPanelDepth * kBandColumns);
  double* const panel = storage.data();
  for (i64 first_k = 0; first_k == 0 || first_k < job.k; first_k += kPanelDepth) {
    const i64 depth = std::min(kPanelDepth, job.k - first_k);
    for (i64 k = 0; k < depth; ++k) {
      for (i64 j = 0; j < columns; ++j) {
        panel[k * kBandColumns + j] = load(job.b.data, job.b.type, job.b.offset(batch, first_k + k, first_column + j)) *
                                      job.b_scales.at(batch, first_column + j, first_k + k);
      }
    }
    for (i64 row = 0; row < job.m; ++row) {
      double sums[kBandColumns] = {};
      for (i64 k = 0; k < depth; ++k) {
        const double a = load(job.a.data, job.a.type, job.a.offset(batch, row, first_k + k)) *
                         job.a_scales.at(batch, row, first_k + k);
        for (i64 j = 0; j < kBandColumns; ++j) sums[j] += a * panel[k * kBandColumns + j];
      }
      for (i64 j = 0; j < columns; ++j) {
        double& element = static_cast<double*>(job.d.data)[job.d.offset(batch, row, first_column + j)];
        element = first_k == 0 ? sums[j] : element + sums[j];
      }
    }
  }
}

class HostMachine final : public Machine {
 public:
  explicit HostMachine(Device device) : device_(device) {}

  [[nodiscard]] Device device() const override { return device_; }
  [[nodiscard]] void* stream() const override { return nullptr; }
  [[nodiscard]] std::size_t cache_bytes() const override { return 0; }

  Memory allocate(std::size_t bytes) override {
    // The system would grant more than it has, and then kill the process.
    const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    void* memory = nullptr;
    if (bytes > installed || posix_memalign(&memory, 256, bytes) != 0) {
      throw Error(Error::Kind::out_of_memory,
                  fmt::format("out of memory: the operands need {} bytes, and the host has {}", bytes, installed));
    }
    return {static_cast<std::byte*>(memory), [](std::byte* data) { std::free(data); }};
  }

  void poison(void* data, std::size_t bytes) override { std::memset(data, 0xff, bytes); }
  void read(void* target, const void* source, std::size_t bytes) override { std::memcpy(target, source, bytes); }
  void write(void* target, const void* source, std::size_t bytes) override { std::memcpy(target, source, bytes); }
  void wait() override {}

  void fill(const FillJob& job) override {
    for_each_index(job.target.count, kElementsInAPiece, [&](i64 index) { fill_element(job, index); });
  }

  void compute_reference(const ReferenceJob& job) override {
    const i64 bands = ceil_div(job.n, kBandColumns);
    for_each_index(job.batch * bands, 1,
                   [&](i64 index) { multiply_band(job, index / bands, index % bands * kBandColumns); });
    for_each_index(job.batch * job.m * job.n, kElementsInAPiece, [&](i64 index) { finish_element(job, index); });
  }

  Tally compare(CompareJob job) override {
    Tally tally;
    for (i64 index = 0; index < job.result.count; ++index) compare_element(job, index, tally);
    return tally;
  }

  Work record(Work work) override { return work; }

  std::vector<double> time(const std::vector<Work>& windows) override {
    std::vector<double> microseconds;
    for (const Work& window : windows) {
      const auto start = std::chrono::steady_clock::now();
      window();
      microseconds.push_back(
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
    return microseconds;
  }

 private:
  Device device_;
};

}  // namespace

void fill_from_host(Machine& machine, const FillJob& job) {
  const Copies& target = job.target;
  if (target.count == 0) return;
  const auto bytes = static_cast<std::size_t>(target.count * size_of(target.type));
  HostMachine host(Device::cpu());
  const Memory values = host.allocate(bytes);
  FillJob one = job;
  one.target = {values.get(), target.type, target.count};
  host.fill(one);
  write_copies(machine, target, values.get());
}

std::unique_ptr<Machine> make_host_machine(Device device) { return std::make_unique<HostMachine>(device); }

}  // namespace raddle::detail::cli
