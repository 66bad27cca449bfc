#pragma once

#include <functional>

#include "src/plan/routine.hpp"

namespace raddle::detail {

/// Checks `options` and `memory`. Then plans and launches on a GPU or the simulator, or else calls `on_cpu`.
void run_routine(std::span<const NamedMemory> memory, const Options& options,
                 const std::function<Routine(const Gpu&)>& plan, const std::function<void()>& on_cpu);

}  // namespace raddle::detail
