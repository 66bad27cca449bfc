// A call that is no product, and has no kernel to choose: a few launches, planned anew each time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "src/plan/assemble.hpp"
#include "src/plan/checks.hpp"
#include "src/plan/launch.hpp"

namespace raddle::detail {

struct Routine {
  std::vector<Step> steps;  // of which only the kernel and its launch are set
  std::size_t workspace_bytes = 0;
  std::function<void(const Step& step, std::byte* workspace, Launcher&)> launch{};
};

/// One launch of a kernel whose blocks loop over `items`.
template <class Params>
Routine single_launch(const KernelConfig& kernel, std::int64_t items, const Params& params, int sm_limit,
                      const Gpu& gpu) {
  return {{looping_step(kernel, items, sm_limit, gpu)}, 0, [params](const Step& step, std::byte*, Launcher& launcher) {
            launch_with(step, params, launcher);
          }};
}

/// Checks the pointers, and that nothing written overlaps itself or anything else.
void check_memory(std::span<const NamedMemory> memory);

/// Throws unless the workspace is aligned and apart from all of `memory`.
void check_workspace(std::span<const NamedMemory> memory, const void* workspace, std::size_t bytes);

}  // namespace raddle::detail
