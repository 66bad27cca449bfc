// Runs a user's kernel on the simulator.
#pragma once

#include <optional>
#include <vector>

#include "raddle/kernel.hpp"
#include "src/backend/sim/global_memory.hpp"
#include "src/backend/sim/user_library.hpp"

namespace raddle::detail::sim {

struct UserLaunch {
  const Gpu& gpu;
  const KernelLaunch& shape;                 // a valid one
  const std::vector<TensorMap>& parameters;  // each in the first bytes of its own element
  std::vector<Allowance> memory;
  std::optional<CacheModel> counting;
};

/// The counts are empty unless the launch asks for them. Throws Error (failed) with a report if a rule is broken.
KernelCounts run(std::string_view name, const UserLibrary& library, const UserLaunch& launch);

}  // namespace raddle::detail::sim
