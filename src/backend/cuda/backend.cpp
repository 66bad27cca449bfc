// A repeated call allocates nothing and waits for no lock on its way through this file.
#include "src/backend/cuda/backend.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "src/backend/cuda/captured_edges.hpp"
#include "src/backend/cuda/context.hpp"
#include "src/backend/cuda/first_use.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail::cuda {
namespace {

void check_registers(const detail::Kernel& kernel, const CompiledKernel& compiled) {
  if (kernel.resources.least_registers == 0) return;
  const int given = round_up(diagnose(compiled).registers, 8);
  if (given >= kernel.resources.least_registers) return;
  refuse<Error::Kind::failed>("NVRTC gave {} {} registers a thread, too few to share out; use another version of it",
                              kernel.source.name, given);
}

void load_missing_kernels(const Plan& plan, Context& context) {
  std::vector<const detail::Kernel*> missing;
  for (const Launch& launch : plan.launches) {
    if (context.kernels().find(launch.kernel) != nullptr) continue;
    if (std::ranges::find(missing, launch.kernel) == missing.end()) missing.push_back(launch.kernel);
  }
  if (missing.empty()) return;
  const std::vector<CompiledKernel> compiled = compile_for_call(plan, missing);
  for (std::size_t which = 0; which < missing.size(); ++which) check_registers(*missing[which], compiled[which]);
  for (std::size_t which = 0; which < missing.size(); ++which) {
    context.kernels().find_or_make(missing[which], [&] {
      return Kernel(missing[which]->source.name, compiled[which], context.index(), context.handle());
    });
  }
}

}  // namespace

void run(const Plan& plan, Arguments& arguments, int index, void* stream) {
  auto* const queue = static_cast<CUstream>(stream);
  Context& context = Context::of(index, queue);
  const ContextScope scope(context.handle());

  // All that can be refused or run out comes before the first launch, so that a failure leaves the outputs untouched.
  for (const Operand& operand : plan.operands) {
    const void* const address = arguments[operand.slot].address;
    if (address != nullptr) check_address(operand.name.c_str(), address, context, queue);
  }
  const void*& workspace = arguments[Slot::kWorkspace].address;
  if (workspace != nullptr) check_address("workspace", workspace, context, queue);
  load_missing_kernels(plan, context);
  std::optional<Workspaces::Lease> lease;
  context.workspaces().collect_garbage(queue);
  if (plan.workspace_bytes != 0 && workspace == nullptr) {
    workspace = lease.emplace(context.workspaces(), plan.workspace_bytes, queue).get();
  }

  const CapturedEdges edges(queue);
  for (const Launch& launch : plan.launches) {
    const BoundParams params(launch, arguments, encode_tensor_map);
    LaunchShape shape = launch.shape;
    if (&launch == &plan.launches.front() && !edges.may_start_early()) shape.dependent = false;
    context.kernels().find(launch.kernel)->launch_in_context(shape, queue, params.get());
  }
  edges.finish();
}

}  // namespace raddle::detail::cuda
