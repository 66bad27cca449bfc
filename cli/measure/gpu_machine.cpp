#include <algorithm>
#include <optional>

#include "cli/check/source.hpp"
#include "cli/measure/machine.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

struct CheckKernels {
  CheckKernels(const cuda::CompiledKernel& compiled, int device)
      : fill("check_fill", compiled, device, cuda::primary_context(device)),
        multiply("check_multiply", compiled, device, cuda::primary_context(device)),
        finish("check_finish", compiled, device, cuda::primary_context(device)),
        compare("check_compare", compiled, device, cuda::primary_context(device)) {}

  cuda::Kernel fill;
  cuda::Kernel multiply;
  cuda::Kernel finish;
  cuda::Kernel compare;
};

class GpuMachine final : public Machine {
 public:
  GpuMachine(int index, Filling filling)
      : index_(index),
        filling_(filling),
        gpu_(cuda::gpu(index)),
        context_(index),
        stream_(index),
        tally_(sizeof(Tally), index) {}

  [[nodiscard]] Device device() const override { return Device::cuda(index_); }
  [[nodiscard]] void* stream() const override { return stream_.get(); }
  [[nodiscard]] std::size_t cache_bytes() const override { return static_cast<std::size_t>(gpu_.l2_bytes); }

  Memory allocate(std::size_t bytes) override {
    const auto buffer = std::make_shared<cuda::DeviceBuffer>(bytes, index_);
    return {buffer, buffer->data()};
  }

  void poison(void* data, std::size_t bytes) override { set_bytes(data, 0xff, bytes); }

  void read(void* target, const void* source, std::size_t bytes) override {
    wait();
    RADDLE_CUDA(cuMemcpyDtoH, target, cuda::device_address(source), bytes);
  }

  void write(void* target, const void* source, std::size_t bytes) override {
    wait();
    RADDLE_CUDA(cuMemcpyHtoD, cuda::device_address(target), source, bytes);
    RADDLE_CUDA(cuStreamSynchronize, nullptr);  // the copy may still be on its way, and our stream would not wait
  }

  void wait() override { stream_.synchronize(); }

  void fill(const FillJob& job) override {
    if (filling_ == Filling::from_host) return fill_from_host(*this, job);
    launch_elementwise(kernels().fill, job.target.count, &job);
  }

  void compute_reference(const ReferenceJob& job) override {
    const i64 tiles = job.batch * ceil_div<i64>(job.m, kReferenceTile) * ceil_div<i64>(job.n, kReferenceTile);
    launch(kernels().multiply, tiles, &job);
    launch_elementwise(kernels().finish, job.batch * job.m * job.n, &job);
  }

  Tally compare(CompareJob job) override {
    job.total = reinterpret_cast<Tally*>(tally_.data());
    set_bytes(job.total, 0, sizeof(Tally));
    launch_elementwise(kernels().compare, job.result.count, &job);
    Tally tally;
    read(&tally, job.total, sizeof tally);
    return tally;
  }

  Work record(Work work) override {
    return [this, graph = std::make_shared<const cuda::Graph>(stream_, work)] { graph->launch(stream_); };
  }

  std::vector<double> time(const std::vector<Work>& windows) override {
    while (events_.size() <= windows.size()) events_.emplace_back(index_);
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
  /// Loaded late, so that they can be compiled alongside the kernels that they check.
  const CheckKernels& kernels() {
    if (!kernels_) kernels_.emplace(cuda::compile(check_kernels_source(gpu_.arch)), index_);
    return *kernels_;
  }

  void set_bytes(void* data, unsigned char value, std::size_t bytes) {
    if (bytes != 0) RADDLE_CUDA(cuMemsetD8Async, cuda::device_address(data), value, bytes, stream_.get());
  }

  void launch(const cuda::Kernel& kernel, i64 blocks, const void* job) {
    constexpr i64 kMaxBlocks = 1 << 15;  // the kernels loop over the rest
    if (blocks == 0) return;
    kernel.launch({.blocks = static_cast<int>(std::min(blocks, kMaxBlocks)), .threads = kCheckThreads}, stream_.get(),
                  job);
  }

  void launch_elementwise(const cuda::Kernel& kernel, i64 elements, const void* job) {
    launch(kernel, ceil_div<i64>(elements, kCheckThreads), job);
  }

  int index_;
  Filling filling_;
  const Gpu& gpu_;
  cuda::ContextScope context_;  // for the direct driver calls here, and for cuBLASLt
  cuda::Stream stream_;
  cuda::DeviceBuffer tally_;
  std::optional<CheckKernels> kernels_;
  std::vector<cuda::Event> events_;
};

}  // namespace

std::unique_ptr<Machine> make_gpu_machine(int index, Filling filling) {
  return std::make_unique<GpuMachine>(index, filling);
}

}  // namespace raddle::detail::cli
