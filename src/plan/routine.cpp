#include "src/plan/routine.hpp"

namespace raddle::detail {
namespace {

Footprint footprint_of(const NamedMemory& memory) { return {memory.view.data, memory.view}; }

}  // namespace

void check_memory(std::span<const NamedMemory> memory) {
  for (const NamedMemory& one : memory) {
    if (!Axes(one.view).empty()) check_pointer(one.name, one.view.data, one.view.dtype, Purpose::run);
  }
  for (const NamedMemory& one : memory) {
    if (!one.written) continue;
    check_distinct(one.name, one.view);
    for (const NamedMemory& other : memory) {
      if (&other != &one) check_apart(one.name, footprint_of(one), other.name, footprint_of(other));
    }
  }
}

void check_workspace(std::span<const NamedMemory> memory, const void* workspace, std::size_t bytes) {
  const Footprint scratch = checked_workspace(workspace, bytes);
  for (const NamedMemory& one : memory) check_apart("the workspace", scratch, one.name, footprint_of(one));
}

}  // namespace raddle::detail
