// A call that is no product, and has no kernel to choose: a few launches, planned anew each time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "src/plan/checks.hpp"
#include "src/plan/launch.hpp"

namespace raddle::detail {

/// An argument that is read or written on the device.
struct NamedMemory {
  const char* name;
  ConstView view;
  bool written = false;
};

struct Routine {
  std::vector<Step> steps;  // of which only the kernel and its launch are set
  std::size_t workspace_bytes = 0;
  std::function<void(const Step& step, std::byte* workspace, Launcher&)> launch{};
};

/// Checks the pointers, and that nothing written overlaps itself or anything else.
void check_memory(std::span<const NamedMemory> memory);

/// Throws unless the workspace is aligned and apart from all of `memory`.
void check_workspace(std::span<const NamedMemory> memory, const void* workspace, std::size_t bytes);

}  // namespace raddle::detail
