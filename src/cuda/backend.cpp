// A repeated call allocates nothing and waits for no lock on its way through this file.
#include "src/cuda/backend.hpp"

#include <fmt/core.h>

#include <optional>
#include <vector>

#include "kernels/geometry.cuh"
#include "raddle/error.hpp"
#include "src/cuda/compiler.hpp"
#include "src/cuda/ownership.hpp"
#include "src/cuda/registry.hpp"
#include "src/cuda/resources.hpp"
#include "src/cuda/tensor_map.hpp"
#include "src/cuda/workspace.hpp"
#include "src/jit/parallel.hpp"
#include "src/plan/launch.hpp"
#include "src/plan/names.hpp"

namespace raddle::detail::cuda {
namespace {

/// The fields that differ most often. Equality decides the rest.
struct ConfigHash {
  std::size_t operator()(const KernelConfig& config) const {
    std::size_t hash = 0;
    for (const int field :
         {static_cast<int>(config.family), static_cast<int>(config.input), config.tile_m, config.tile_n, config.least_n,
          config.stages, config.cluster_m, static_cast<int>(config.a_major), static_cast<int>(config.b_major),
          static_cast<int>(config.epilogue.d_type)}) {
      hash = hash * 31 + static_cast<std::size_t>(field);
    }
    return hash;
  }
};

using Kernels = Registry<KernelConfig, Kernel, ConfigHash, 509>;

/// What raddle keeps in one context.
struct ContextState {
  explicit ContextState(int device) : workspaces(device) {}

  Workspaces workspaces;
  Kernels kernels;
};

/// Found by the context's id, which changes when cudaDeviceReset() destroys all that was in it.
ContextState& current_state(int index) {
  static auto& states = *new Registry<unsigned long long, ContextState>;
  unsigned long long id = 0;
  RADDLE_CUDA(cuCtxGetId, primary_context(index), &id);
  return states.find_or_make(id, [index] { return ContextState(index); });
}

/// Consumers that ask for more registers than the block was launched with would wait for ever.
void check_registers(const KernelConfig& config, const CompiledKernel& compiled) {
  if (!config.uses_wgmma()) return;
  const HopperGeometry geometry = hopper_geometry(config);
  const int needed = geometry.consumers * geometry.consumer_registers + geometry.producer_registers;
  const int given = round_up(diagnose(compiled).registers, 8);
  if (!geometry.rebalance || given * (geometry.consumers + 1) >= needed) return;
  throw Error(Error::Kind::failed,
              fmt::format("gemm: NVRTC gave {} {} registers a thread, too few to share out; use another version of it",
                          kernel_name(config), given));
}

void load_missing_kernels(std::span<const Step> steps, Kernels& kernels, int index) {
  std::vector<const KernelConfig*> missing;
  for (const Step& step : steps) {
    if (kernels.find(step.kernel) == nullptr) missing.push_back(&step.kernel);
  }
  if (missing.empty()) return;
  run_in_parallel(missing.size(), [&](std::size_t which) {
    const KernelSource source = kernel_source(*missing[which]);
    const CompiledKernel compiled = compile(source);
    check_registers(*missing[which], compiled);
    kernels.find_or_make(*missing[which], [&] { return Kernel(source.name, compiled, index); });
  });
}

class StreamLauncher final : public Launcher {
 public:
  StreamLauncher(Kernels& kernels, CUstream stream) : kernels_(kernels), stream_(stream) {}

  TensorMap encode(const TensorMapSpec& spec) override { return encode_tensor_map(spec); }

  void launch(const Step& step, const void* params, std::size_t /*params_bytes*/) override {
    kernels_.find(step.kernel)->launch_in_context(step.launch, stream_, params);
  }

 private:
  Kernels& kernels_;
  CUstream stream_;
};

/// Calls `launch` with the workspace, which is the library's own if none is given. The GPU's context is current.
template <class Launch>
void queue_steps(std::span<const Step> steps, void* workspace, std::size_t bytes, int index, CUstream queue,
                 const Launch& launch) {
  // All that can be refused or run out comes before the first launch, so that a failure leaves the outputs untouched.
  ContextState& state = current_state(index);
  load_missing_kernels(steps, state.kernels, index);
  std::optional<Workspaces::Lease> lease;
  state.workspaces.collect_garbage(queue);
  if (bytes != 0 && workspace == nullptr) workspace = lease.emplace(state.workspaces, bytes, queue).get();

  StreamLauncher launcher(state.kernels, queue);
  launch(workspace, launcher);
}

void check_places(std::span<const NamedMemory> memory, const void* workspace, int index, CUstream queue) {
  check_stream(queue, index);
  for (const NamedMemory& one : memory) {
    if (!Axes(one.view).empty()) check_address(one.name, one.view.data, index, queue);
  }
  if (workspace != nullptr) check_address("workspace", workspace, index, queue);
}

}  // namespace

void with_workspace(std::span<const NamedMemory> memory, void* workspace, std::size_t bytes, int index, void* stream,
                    const std::function<void(void*)>& use) {
  auto* const queue = static_cast<CUstream>(stream);
  const ContextScope scope(index);
  check_places(memory, workspace, index, queue);
  queue_steps({}, workspace, bytes, index, queue, [&](void* scratch, Launcher&) { use(scratch); });
}

void run(const StepList& steps, Arguments arguments, int index, void* stream) {
  if (steps.steps.empty()) return;
  auto* const queue = static_cast<CUstream>(stream);
  const ContextScope scope(index);
  check_stream(queue, index);
  check_memory(steps, arguments, index, queue);
  queue_steps(steps.steps, arguments.workspace, steps.workspace_bytes, index, queue,
              [&](void* workspace, Launcher& launcher) {
                arguments.workspace = workspace;
                launch_steps(steps, arguments, launcher);
              });
}

void run(const Routine& routine, std::span<const NamedMemory> memory, void* workspace, int index, void* stream) {
  auto* const queue = static_cast<CUstream>(stream);
  const ContextScope scope(index);
  check_places(memory, workspace, index, queue);
  queue_steps(routine.steps, workspace, routine.workspace_bytes, index, queue, [&](void* scratch, Launcher& launcher) {
    for (const Step& step : routine.steps) routine.launch(step, static_cast<std::byte*>(scratch), launcher);
  });
}

}  // namespace raddle::detail::cuda
