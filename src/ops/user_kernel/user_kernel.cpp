#include "src/ops/user_kernel/user_kernel.hpp"

#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/user_function.hpp"
#include "src/backend/run.hpp"
#include "src/backend/sim/tensor_map.hpp"
#include "src/backend/sim/user_launch.hpp"
#include "src/core/checks.hpp"
#include "src/ops/user_kernel/arguments.hpp"

namespace raddle::detail {
namespace {

void check_size(const char* name, Dim3 size, Dim3 most) {
  if (min(min(size.x, size.y), size.z) >= 1 && size.x <= most.x && size.y <= most.y && size.z <= most.z) return;
  refuse("{} is ({}, {}, {}), but it must be from (1, 1, 1) to ({}, {}, {})", name, size.x, size.y, size.z, most.x,
         most.y, most.z);
}

void check_launch(const KernelLaunch& launch, const Gpu& gpu) {
  const auto& [grid, block, cluster, shared_bytes] = launch;
  check_size("grid", grid, {INT32_MAX, 65535, 65535});
  check_size("block", block, {1024, 1024, 64});
  if (const int threads = block.x * block.y * block.z; threads > 1024) {
    refuse("block has {} threads, but it may have at most 1024", threads);
  }
  const int largest = gpu.arch < 90 ? 1 : min(kMaxClusterSize, gpu.sms);
  if (cluster < 1 || cluster > largest || grid.x % cluster != 0) {
    refuse("cluster is {}, but it must be 1 to {} on the {}, and divide the grid's x ({})", cluster, largest, gpu.name,
           grid.x);
  }
  if (shared_bytes < 0 || shared_bytes > gpu.shared_bytes_per_block) {
    refuse("shared_bytes is {}, but it must be 0 to {} on the {}", shared_bytes, gpu.shared_bytes_per_block, gpu.name);
  }
}

void check_cache(const CacheModel& cache, Device device) {
  if (device.kind == Device::Kind::cuda) refuse("only the simulator counts, so the tensors must be on the CPU");
  if (cache.resident_blocks < 1 || cache.l2_bytes < 0) {
    refuse("resident_blocks is {} and l2_bytes is {}, but they must be at least 1 and 0", cache.resident_blocks,
           cache.l2_bytes);
  }
}

std::vector<std::size_t> written_of(const BoundArguments& bound) {
  std::vector<std::size_t> written;
  for (const BoundTensor& tensor : bound.tensors) {
    if (tensor.access == Access::read_write) written.push_back(tensor.argument);
  }
  return written;
}

UserSource source_of_kernel(std::string source, std::string name, std::string file) {
  const CallName call("Kernel");
  return checked_source(std::move(source), std::move(name), std::move(file));
}

}  // namespace

UserKernel::UserKernel(std::string source, std::string name, std::string file)
    : source_(source_of_kernel(std::move(source), std::move(name), std::move(file))),
      declared_(declared_parameters(source_)) {}

/// A module stays loaded, since a queued launch or a captured graph may outlive its Kernel.
const cuda::UserFunction& UserKernel::function_in(cuda::Context& context) {
  static auto& loaded = *new Registry<std::string, cuda::UserFunction, std::hash<std::string>, 127>;
  const std::lock_guard lock(loading_);
  const cuda::UserFunction*& function = functions_[&context];
  if (function == nullptr) {
    const std::string key = fmt::format("{} {}\n{}", static_cast<const void*>(&context), source_.name, source_.text);
    function = &loaded.find_or_make(key, [&] { return cuda::UserFunction(source_, context); });
  }
  return *function;
}

UserKernel::Outcome UserKernel::run(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                                    const std::optional<CacheModel>& counting, const Options& options) {
  const CallName call(source_.name.c_str());
  const Device device = device_of(arguments);
  if (counting) check_cache(*counting, device);
  const Gpu& gpu = *gpu_for(device, options.arch, Purpose::run, options.stream);
  check_launch(launch, gpu);

  if (device.kind == Device::Kind::sim) {
    const sim::UserLibrary& library = sim::UserLibrary::of(source_, gpu.arch);
    const std::span codes(library.entry().codes, static_cast<std::size_t>(library.entry().parameters));
    const BoundArguments bound = bind_arguments(arguments, codes, declared_, sim::encode_tensor_map);
    sim::UserLaunch simulated{gpu, launch, bound.parameters, {}, counting};
    for (const BoundTensor& tensor : bound.tensors) {
      simulated.memory.emplace_back(tensor.name, tensor.view.data, Axes(tensor.view), tensor.access);
    }
    return {sim::run(source_.name, library, simulated), written_of(bound)};
  }

  auto* const stream = static_cast<CUstream>(options.stream);
  cuda::Context& context = cuda::Context::of(device.index, stream);
  const cuda::ContextScope scope(context.handle());
  const cuda::UserFunction& function = function_in(context);
  BoundArguments bound = bind_arguments(arguments, function.codes(), declared_, cuda::encode_tensor_map);
  for (const BoundTensor& tensor : bound.tensors) {
    if (!Axes(tensor.view).empty()) cuda::check_address(tensor.name.c_str(), tensor.view.data, context, stream);
  }
  function.launch(launch, bound.parameters, stream);
  return {{}, written_of(bound)};
}

}  // namespace raddle::detail

namespace raddle {

Kernel::Kernel(std::string source, std::string name, std::string file)
    : kernel_(std::make_shared<detail::UserKernel>(std::move(source), std::move(name), std::move(file))) {}

void Kernel::operator()(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                        const Options& options) const {
  kernel_->run(launch, arguments, std::nullopt, options);
}

KernelCounts Kernel::count(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                           const CacheModel& cache, const Options& options) const {
  return kernel_->run(launch, arguments, cache, options).counts;
}

}  // namespace raddle
