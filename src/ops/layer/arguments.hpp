// The arguments of a layer's pass: matrices that its slots number, and the checks that fill them in.
#pragma once

#include <functional>

#include "src/backend/run.hpp"
#include "src/core/checks.hpp"

namespace raddle::detail {

/// For the slots before `End`. One that is not given is empty.
template <auto End>
struct SlotMatrices {
  using Key = decltype(End);

  std::array<std::optional<Matrix>, static_cast<std::size_t>(End)> matrices{};

  [[nodiscard]] std::optional<PlacedMatrix> find(Key slot) const {
    const std::optional<Matrix>& matrix = matrices.at(static_cast<std::size_t>(slot));
    return matrix ? std::optional(PlacedMatrix{{slot}, *matrix}) : std::nullopt;
  }
  [[nodiscard]] PlacedMatrix operator[](Key slot) const { return find(slot).value(); }

  friend bool operator==(const SlotMatrices&, const SlotMatrices&) = default;
};

/// Those from `first_output` on are written.
template <class Pass>
void list_operands(PlanBuilder& plan, const Pass& pass, typename Pass::Key first_output) {
  for (std::size_t index = 0; index < pass.matrices.size(); ++index) {
    const auto slot = static_cast<typename Pass::Key>(index);
    const Operand::Role role = slot >= first_output ? Operand::Role::output : Operand::Role::input;
    if (const auto found = pass.find(slot)) plan.list({slot, name_of(slot, pass.is_backward), found->matrix, role});
  }
}

using Extents = std::initializer_list<std::int64_t>;
using Types = std::initializer_list<DType>;

inline constexpr Types kReals{DType::f16, DType::bf16, DType::f32};

void check_rank(Name name, const ConstView& view, int rank, const char* axes);

/// `name` is the gate's.
void check_gate(Name name, Gate gate, float alpha, float limit);

/// `basis` says which arguments the extents follow from, as in "x of 4x8".
void check_argument(Name name, const ConstView& view, Device device, Extents extents, Types types,
                    const std::function<std::string()>& basis);

/// Builds a valid call of a `Pass`, whose first argument is x.
template <class Pass>
struct PassValidator {
  void add(typename Pass::Key slot, const std::optional<ConstView>& view, Extents extents, Types types) {
    if (!view) return;
    check_argument(name_of(slot, call.op.is_backward), *view, call.device, extents, types, basis);
    call.op.matrices.at(static_cast<std::size_t>(slot)) = matrix_of(*view);
    call.arguments[slot].address = view->data;
  }

  ValidCall<Pass> call;
  std::function<std::string()> basis;
};

}  // namespace raddle::detail
