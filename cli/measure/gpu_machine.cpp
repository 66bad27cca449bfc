#include "cli/measure/machine.hpp"

namespace raddle::detail::cli {
namespace {

constexpr i64 kMostBlocks = 1024;  // the kernels loop over the rest

class GpuMachine final : public Machine {
 public:
  GpuMachine(int index, bool fills_by_copies)
      : Machine(Device::cuda(index)), fills_by_copies_(fills_by_copies), context_(index), stream_(index) {
    stream = stream_.get();
    cache_bytes = static_cast<std::size_t>(cuda::gpu(index).l2_bytes);
  }

  Memory allocate(std::size_t bytes) override {
    const auto buffer = std::make_shared<cuda::DeviceBuffer>(bytes + 1, device.index);
    return {buffer, buffer->data()};
  }

  void poison(void* data, std::size_t bytes) override {
    if (bytes != 0) RADDLE_CUDA(cuMemsetD8Async, cuda::device_address(data), 0xff, bytes, stream_.get());
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    if (bytes == 0) return;
    RADDLE_CUDA(cuMemcpyAsync, cuda::device_address(target), cuda::device_address(source), bytes, stream_.get());
    wait();
  }

  void wait() override { stream_.synchronize(); }

  void fill(const FillJob& job) override {
    if (!fills_by_copies_) return launch("check_fill", blocks_for(job.count), &job);
    const auto bytes = static_cast<std::size_t>(job.count * size_of(job.type));
    const Memory values = Machine::allocate(bytes);
    FillJob on_host = job;
    on_host.data = values.get();
    Machine::fill(on_host);
    copy(job.data, values.get(), bytes);
  }

  void multiply(const GemmJob& job) override { launch("check_multiply", blocks_for(job.elements()), &job); }

  Tally compare(GemmJob job) override {
    std::vector<Tally> tallies(static_cast<std::size_t>(blocks_for(job.elements())));
    job.tallies = reinterpret_cast<Tally*>(scratch_.data());
    launch("check_compare", std::ssize(tallies), &job);
    copy(tallies.data(), job.tallies, tallies.size() * sizeof(Tally));
    Tally total{};
    for (const Tally& tally : tallies) total.add(tally);
    return total;
  }

  void run_foreign_kernel() override {
    const void* const counter = scratch_.data();
    launch("foreign", 1, &counter, 1);
  }

  Work record(Work work) override {
    // The work may own memory that the graph uses.
    return [this, work, graph = std::make_shared<const cuda::Graph>(stream_, work)] { graph->launch(stream_); };
  }

  std::vector<double> time(const std::vector<Work>& windows) override {
    while (events_.size() <= windows.size()) events_.emplace_back(device.index);
    // Nothing waits until all is queued, so the GPU never idles between two events.
    events_[0].record(stream_);
    for (std::size_t index = 0; index < windows.size(); ++index) {
      windows[index]();
      events_[index + 1].record(stream_);
    }
    wait();
    std::vector<double> microseconds(windows.size());
    for (std::size_t index = 0; index < windows.size(); ++index) {
      microseconds[index] = 1000 * events_[index + 1].milliseconds_since(events_[index]);
    }
    return microseconds;
  }

 private:
  static i64 blocks_for(i64 elements) { return std::min(ceil_div<i64>(elements, kCheckThreads), kMostBlocks); }

  /// Kernels are loaded late, so that they can be compiled alongside those that they check.
  void launch(const std::string& name, i64 blocks, const void* job, int threads = kCheckThreads) {
    if (!kernels_.contains(name)) {
      const cuda::CompiledKernel compiled = cuda::compile(check_kernels_source(cuda::gpu(device.index).arch));
      kernels_.try_emplace(name, name, compiled, device.index, cuda::primary_context(device.index));
    }
    if (blocks > 0)
      kernels_.at(name).launch({.blocks = static_cast<int>(blocks), .threads = threads}, stream_.get(), job);
  }

  bool fills_by_copies_;
  cuda::ContextScope context_;  // for the direct driver calls here, and for cuBLASLt
  cuda::Stream stream_;
  cuda::DeviceBuffer scratch_{kMostBlocks * sizeof(Tally), device.index};
  std::map<std::string, cuda::Kernel> kernels_;
  std::vector<cuda::Event> events_;
};

}  // namespace

std::unique_ptr<Machine> make_gpu_machine(int index, bool fills_by_copies) {
  return std::make_unique<GpuMachine>(index, fills_by_copies);
}

}  // namespace raddle::detail::cli
