#include "src/core/operand.hpp"

#include <fmt/format.h>

#include <vector>

#include "src/core/joined.hpp"
#include "src/core/names.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

constexpr std::uintptr_t kWorkspaceAlignment = 16;

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

std::string_view verb(Overlap found) {
  return found == Overlap::yes ? "overlaps" : "may overlap (the strides are too tangled to tell)";
}

/// Nearly every pair is settled by its address ranges.
bool ranges_meet(const void* address, Reach reach, const void* other_address, Reach other) {
  const auto distance = static_cast<std::int64_t>(number_of(other_address) - number_of(address));
  return distance >= 0 ? distance - other.below < reach.above : distance + reach.below > -other.above;
}

void check_apart(Name written_name, const Footprint& written, const Operand& other, const void* address,
                 bool may_be_it = false) {
  const Overlap found = overlap(written, Footprint(address, other.axes));
  if (found == Overlap::no) return;
  refuse("{0} (at {1:#x}) {2} {3} (at {4:#x}), but {0} is written and must share no byte with it{5}", written_name,
         written.address, verb(found), Name(other.name.c_str()), number_of(address),
         may_be_it ? fmt::format(", unless {} is exactly {}", Name(other.name.c_str()), written_name) : "");
}

void check_pointer(const Operand& operand, const void* pointer, Purpose purpose) {
  if (pointer == nullptr && purpose == Purpose::run && operand.role != Operand::Role::scalar) {
    refuse("{}'s pointer is null, but only an empty or unread operand's may be", Name(operand.name.c_str()));
  }
  const int bytes = size_of(operand.axes.dtype);
  if ((number_of(pointer) & static_cast<std::uintptr_t>(bytes - 1)) != 0) {
    refuse("{}'s pointer is {}, but it must be aligned to its {} elements' {} bytes", Name(operand.name.c_str()),
           pointer, name_of(operand.axes.dtype), bytes);
  }
}

}  // namespace

void check_addresses(std::span<const Operand> operands, const Arguments& arguments, Purpose purpose) {
  for (const Operand& operand : operands) check_pointer(operand, arguments[operand.slot].address, purpose);
  if (purpose != Purpose::run) return;
  for (const Operand& output : operands) {
    if (output.role != Operand::Role::output) continue;
    const void* const written = arguments[output.slot].address;
    for (const Operand& other : operands) {
      const void* const address = arguments[other.slot].address;
      const bool has_own_turn = other.role == Operand::Role::output && &other >= &output;
      if (has_own_turn || address == nullptr || !ranges_meet(written, output.reach, address, other.reach)) continue;
      const bool may_be_it = output.updates == other.slot;
      if (may_be_it && address == written && other.axes == output.axes) continue;
      check_apart(output.name.c_str(), Footprint(written, output.axes), other, address, may_be_it);
    }
  }
}

void check_workspace(std::span<const Operand> operands, const Arguments& arguments, const void* workspace,
                     std::size_t bytes) {
  if (number_of(workspace) % kWorkspaceAlignment != 0) {
    refuse("the workspace is at {}, but it must be aligned to {} bytes", workspace, kWorkspaceAlignment);
  }
  if (bytes > INT64_MAX) refuse("workspace_bytes is {}, but it must fit in 63 bits", bytes);
  const Reach reach{0, static_cast<std::int64_t>(bytes)};
  for (const Operand& operand : operands) {
    const void* const address = arguments[operand.slot].address;
    if (address == nullptr || !ranges_meet(workspace, reach, address, operand.reach)) continue;
    check_apart("the workspace", byte_range(workspace, reach.above), operand, address);
  }
}

void check_distinct(const Operand& output) {
  const Overlap found = self_overlap(output.axes);
  if (found == Overlap::no) return;
  std::vector<std::int64_t> extents;
  std::vector<std::int64_t> strides;
  for (const auto& [extent, stride] : output.axes) {
    extents.push_back(extent);
    strides.push_back(stride);
  }
  refuse("{} is {} with strides ({}) and {} itself, but each of its elements needs an address of its own",
         Name(output.name.c_str()), joined(std::span(extents), "x"), joined(std::span(strides), ", "), verb(found));
}

}  // namespace raddle::detail
