// The `cuda` back end.
#pragma once

#include "raddle/options.hpp"
#include "src/core/plan.hpp"

namespace raddle::detail::cuda {

/// The GPU with this index, as much of it as work on `stream` can use. It is read once for each context. Throws if
/// there is none, if it is older than sm_80, or if the stream is another's.
const Gpu& gpu(int index, void* stream = nullptr);

/// Queues the launches on `stream`. If they need a workspace and `arguments` has none, it gets the library's own.
void run(const Plan& plan, Arguments& arguments, int index, void* stream);

/// For TMA. Needs a current context. Throws Error (failed), with the whole spec, if the driver refuses it. Each thread
/// remembers its latest maps.
TensorMap encode_tensor_map(const TensorMapSpec& spec);

/// The driver is asked how many clusters of this kernel fit. From sm_90 on, gpu() loads it, so a cache that is filled
/// ahead of time should hold it too.
inline KernelSource cluster_probe(int arch) {
  return {"cluster_probe", "extern \"C\" __global__ void cluster_probe() {}\n", arch};
}

}  // namespace raddle::detail::cuda
