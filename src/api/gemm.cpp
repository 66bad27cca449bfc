#include "raddle/gemm.hpp"

#include <cstring>

#include "src/api/plan_cache.hpp"
#include "src/api/steps_for.hpp"
#include "src/cpu/backend.hpp"
#include "src/cuda/backend.hpp"
#include "src/plan/names.hpp"
#include "src/plan/planner.hpp"
#include "src/plan/refuse.hpp"
#include "src/sim/backend.hpp"

namespace raddle {
namespace detail {
namespace {

void check_nothing_forced(const Options& options) {
  if (!options.kernel.empty()) {
    refuse_gemm<Error::Kind::no_kernel>("kernel is '{}', but the cpu back end has no kernels to choose from",
                                        options.kernel);
  }
  if (const Schedule& schedule = options.schedule; schedule != Schedule{}) {
    refuse_gemm<Error::Kind::no_kernel>(
        "schedule is forced (split {}, slices {}, raster {}, raster_group {}), but the cpu back end has no schedules",
        name_of(schedule.split), schedule.slices, name_of(schedule.raster), schedule.raster_group);
  }
}

/// Null if the plan needs none, or if the back end is to use its own.
void* callers_workspace(const Call& call, const Options& options, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (options.workspace != nullptr) {
    if (options.workspace_bytes < bytes) {
      refuse_gemm("workspace_bytes is {}, but this call needs {} bytes", options.workspace_bytes, bytes);
    }
    return options.workspace;
  }
  if (!options.allocator) return nullptr;
  void* workspace = options.allocator(bytes);
  if (workspace == nullptr) {
    refuse_gemm<Error::Kind::out_of_memory>("the allocator has no workspace of {} bytes to give", bytes);
  }
  check_workspace(call, workspace, bytes);
  return workspace;
}

void simulate(const StepList& steps, Arguments arguments) {
  std::unique_ptr<std::byte[]> own;
  if (steps.workspace_bytes > 0 && arguments.workspace == nullptr) {
    static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= 16);
    own.reset(new (std::nothrow) std::byte[steps.workspace_bytes]);
    if (!own) refuse_gemm<Error::Kind::out_of_memory>("no memory for a workspace of {} bytes", steps.workspace_bytes);
    std::memset(own.get(), 0xff, steps.workspace_bytes);  // NaN, so that no kernel gets to rely on fresh zeros
    arguments.workspace = own.get();
  }
  sim::run(steps, arguments);
}

}  // namespace

const Gpu* gpu_for(Device device, int arch, Purpose purpose) {
  if (device.kind == Device::Kind::sim) return &sim::gpu(arch == 0 ? 90 : arch);
  if (arch != 0 && purpose == Purpose::plan) return &reference_gpu(arch);
  if (device.kind == Device::Kind::cpu) {
    if (arch != 0) refuse_gemm("arch is {}, but on cpu it must be 0; the sim device runs a GPU's kernels", arch);
    return nullptr;
  }
  const Gpu& gpu = cuda::gpu(device.index);
  if (arch != 0 && arch != gpu.arch) {
    refuse_gemm("arch is {}, but it must be 0 or {}'s own, {}", arch, device_name(device), gpu.arch);
  }
  return &gpu;
}

std::shared_ptr<const StepList> steps_for(const Call& call, const Options& options) {
  if (const Gpu* gpu = gpu_for(call.device, options.arch, Purpose::plan)) {
    return cached_steps(call.problem, *gpu, options);
  }
  check_nothing_forced(options);
  auto steps = std::make_shared<StepList>();
  steps->problem = call.problem;
  steps->preferences = preferences_of(options);
  return steps;
}

std::shared_ptr<const StepList> steps_for(const ConstView& a, const ConstView& b, const View& d,
                                          const Epilogue& epilogue, const Options& options) {
  return steps_for(validate(a, b, d, epilogue, options, Purpose::plan), options);
}

void run(Call&& call, const Options& options) {
  const Gpu* gpu = gpu_for(call.device, options.arch, Purpose::run);
  if (gpu == nullptr) {
    check_nothing_forced(options);
    return cpu::run(call.problem, call.arguments, options.sm_limit);
  }
  const std::shared_ptr<const StepList> steps = cached_steps(call.problem, *gpu, options);
  if (steps->steps.empty()) return;
  call.arguments.workspace = callers_workspace(call, options, steps->workspace_bytes);
  if (call.device.kind == Device::Kind::sim) return simulate(*steps, call.arguments);
  cuda::run(*steps, call.arguments, call.device.index, options.stream);
}

}  // namespace detail

void gemm(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options) {
  detail::run(detail::validate(a, b, d, epilogue, options, detail::Purpose::run), options);
}

Plan plan(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options) {
  return Plan(detail::steps_for(a, b, d, epilogue, options));
}

std::size_t Plan::workspace_bytes() const { return steps_->workspace_bytes; }

std::string Plan::kernel() const {
  if (steps_->choice) return detail::kernel_name(steps_->choice->kernel);
  const bool listed = steps_->problem.grouped() == detail::Grouped::list;
  return steps_->gpu != nullptr || (steps_->problem.d.empty() && !listed) ? "" : "cpu";
}

std::string Plan::explain() const {
  if (steps_->gpu != nullptr) return detail::explain(*steps_);
  return "The cpu back end multiplies with threaded, cache-blocked loops. It has no kernels and needs no workspace.\n";
}

}  // namespace raddle
