// A call's operands, and the arguments that say where they are in one run of its plan.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <type_traits>

#include "src/core/overlap.hpp"

namespace raddle::detail {

/// Numbers a call's arguments. Each operation has an enumeration of its own, which starts with the workspace.
struct Slot {
  static constexpr int kNone = -1;
  static constexpr int kWorkspace = 0;
  static constexpr int kCount = 32;

  constexpr Slot() = default;
  template <class Number, class = std::enable_if_t<std::is_enum_v<Number> || std::is_integral_v<Number>>>
  constexpr Slot(Number value) : index(static_cast<int>(value)) {}  // NOLINT(google-explicit-constructor)

  friend bool operator==(const Slot&, const Slot&) = default;

  int index = kNone;
};

/// An address that is known only when the plan runs. By default it is null.
struct Place {
  Slot slot{};
  std::int64_t offset = 0;  // in bytes

  [[nodiscard]] Place operator+(std::int64_t bytes) const { return {slot, offset + bytes}; }

  friend bool operator==(const Place&, const Place&) = default;
};

struct PlacedMatrix {
  Place place;
  Matrix matrix;

  [[nodiscard]] PlacedMatrix transposed() const { return {place, matrix.transposed()}; }

  /// Up to `count` of them, from `first` on.
  [[nodiscard]] PlacedMatrix columns(std::int64_t first, std::int64_t count) const {
    const std::int64_t offset = matrix.byte_offset(0, 0, first);
    Matrix part = matrix;
    part.columns = std::min(count, matrix.columns - first);
    part.base_aligned = matrix.base_aligned && offset % 16 == 0;
    return {place + offset, part.canonical()};
  }

  friend bool operator==(const PlacedMatrix&, const PlacedMatrix&) = default;
};

/// All that may change between two runs of a plan.
class Arguments {
 public:
  struct Argument {
    const void* address = nullptr;
    double number = 0;
  };

  Argument& operator[](Slot slot) { return list_.at(static_cast<std::size_t>(slot.index)); }
  const Argument& operator[](Slot slot) const { return list_.at(static_cast<std::size_t>(slot.index)); }

  [[nodiscard]] const std::byte* address_of(Place place) const {
    const void* const base = place.slot.index == Slot::kNone ? nullptr : (*this)[place.slot].address;
    return base == nullptr ? nullptr : static_cast<const std::byte*>(base) + place.offset;
  }

  [[nodiscard]] std::byte* target_of(Slot slot) const { return const_cast<std::byte*>(address_of({slot})); }
  /// Of a scalar: what lies at its address, if it has one that the host can read, and otherwise its number.
  template <class Real = float>
  [[nodiscard]] Real value_of(Slot slot) const {
    const auto& [address, number] = (*this)[slot];
    return address != nullptr ? *static_cast<const Real*>(address) : static_cast<Real>(number);
  }

 private:
  std::array<Argument, Slot::kCount> list_{};
};

/// Memory of the caller's that a call reads or writes. Every check of an address derives from the list of these.
struct Operand {
  enum class Role : unsigned char {
    input,
    output,
    scalar,  // an input whose argument may be a number, with no address
  };

  Slot slot;
  std::string name;  // as the caller knows it
  Axes axes;
  Role role = Role::input;
  Slot updates{};  // an input that this output may be, if they are laid out alike
  Reach reach{};   // PlanBuilder works it out
};

/// To plan, pointers may be null and are not checked for overlap.
enum class Purpose : unsigned char { run, plan };

/// Throws unless each address is aligned to its elements, and no output shares a byte with another operand.
void check_addresses(std::span<const Operand> operands, const Arguments& arguments, Purpose purpose);

/// Throws unless the workspace is aligned and apart from every operand.
void check_workspace(std::span<const Operand> operands, const Arguments& arguments, const void* workspace,
                     std::size_t bytes);

/// Throws unless each element of an output has an address of its own.
void check_distinct(const Operand& output);

}  // namespace raddle::detail
