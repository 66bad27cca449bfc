#include "cli/measure/foreign_kernel.hpp"

#include <algorithm>

#include "cli/measure/timing.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kSource = R"(extern "C" __global__ void foreign(unsigned* counter) { ++*counter; })";
constexpr int kCallsInAGraph = 1000;
constexpr int kRounds = 20;
constexpr double kRoughMicroseconds = 1;
constexpr double kLoadMicroseconds = 100'000;  // which brings an idle GPU's clock up
constexpr double kLeastMicroseconds = 0.01;    // keeps the rates finite when a call launches nothing

}  // namespace

ForeignKernel::ForeignKernel(Machine& machine, bool back_to_back) : machine_(machine) {
  if (back_to_back || !machine.is_gpu()) return;
  const int device = machine.device().index;
  kernel_.emplace(KernelSource{"foreign", kSource, cuda::gpu(device).arch}, device);
  counter_ = machine.allocate(sizeof(unsigned));
  machine.poison(counter_.get(), sizeof(unsigned));
  queue();  // a first launch is kept out of the capture
  const Work replay = machine.record([this] {
    for (int call = 0; call < kCallsInAGraph; ++call) queue();
  });
  const Recording alone{
      .replay = replay, .sets = {}, .calls = kCallsInAGraph, .rough_microseconds = kRoughMicroseconds};
  microseconds_ = interleave(machine, {alone}, kRounds, kLoadMicroseconds).front();
}

Launch ForeignKernel::before(Launch launch) const {
  return [this, launch = std::move(launch)](int set) {
    queue();
    launch(set);
  };
}

double ForeignKernel::subtracted_from(double microseconds) const {
  return std::max(microseconds - microseconds_.value_or(0), kLeastMicroseconds);
}

void ForeignKernel::queue() const {
  const void* const counter = counter_.get();
  if (kernel_) kernel_->launch({.blocks = 1, .threads = 1}, static_cast<CUstream>(machine_.stream()), &counter);
}

}  // namespace raddle::detail::cli
