// The CUDA context in which a call runs, and what raddle keeps in it.
#pragma once

#include "src/backend/cuda/resources.hpp"
#include "src/backend/cuda/workspace.hpp"
#include "src/core/refuse.hpp"
#include "src/core/registry.hpp"

namespace raddle::detail::cuda {

/// The kernels that a context has loaded.
using Kernels = Registry<const detail::Kernel*, Kernel, std::hash<const detail::Kernel*>, 509>;

/// A primary context, a green one, or one from cuCtxCreate. This is never destroyed: its modules go with the context.
class Context {
 public:
  /// The context of `stream`. A default stream is that of the thread's current context if that is on GPU `index`, and
  /// otherwise that of the GPU's primary one. Throws Error (invalid_argument) for a stream of another GPU.
  static Context& of(int index, CUstream stream);

  [[nodiscard]] CUcontext handle() const { return handle_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] bool is_primary() const { return primary_; }

  /// The GPU, with only the SMs and clusters that this context can use. Throws if it is older than sm_80.
  const Gpu& gpu();
  Kernels& kernels() { return kernels_; }
  Workspaces& workspaces() { return workspaces_; }

 private:
  explicit Context(CUcontext handle);
  static Context& find(CUcontext handle);

  CUcontext handle_;
  int index_;
  bool primary_;
  Registry<int, Gpu, std::hash<int>, 1> gpu_;
  Kernels kernels_;
  Workspaces workspaces_;
};

/// Asks the driver, and loads a kernel to do so.
Gpu read_gpu(const Context& context);

/// Refuses an address, by its argument's name, unless it is in this GPU's own memory, in managed memory or in pinned
/// host memory. A kernel that touched any other would take the whole context down. The context must be current.
void check_address(Name name, const void* address, const Context& context, CUstream stream);

}  // namespace raddle::detail::cuda
