// The arguments of a layer's pass: matrices that its slots number, and the checks that fill them in.
#pragma once

#include <functional>

#include "kernels/packed/host.hpp"
#include "src/backend/run.hpp"
#include "src/core/checks.hpp"

namespace raddle::detail {

/// For the slots before `End`. One that is not given is empty.
template <auto End>
struct SlotMatrices {
  using Key = decltype(End);

  std::array<std::optional<Matrix>, static_cast<std::size_t>(End)> matrices{};
  /// The weights that are packed. Their matrices have only a shape, and the type that they are decoded to.
  std::array<PlacedWeight, 3> weights{};
  std::size_t packed_count = 0;

  [[nodiscard]] std::optional<PlacedWeight> packed(Key slot) const {
    const auto found = std::ranges::find(weights, Place{slot}, &PlacedWeight::place);
    return found == weights.end() ? std::nullopt : std::optional(*found);
  }
  [[nodiscard]] std::optional<PlacedMatrix> find(Key slot) const {
    const std::optional<Matrix>& matrix = matrices.at(static_cast<std::size_t>(slot));
    return matrix ? std::optional(PlacedMatrix{{slot}, *matrix}) : std::nullopt;
  }
  [[nodiscard]] PlacedMatrix operator[](Key slot) const { return find(slot).value(); }

  /// Gives those of the slots that are set another number of rows.
  void set_rows(std::initializer_list<Key> slots, std::int64_t rows) {
    for (const Key slot : slots) {
      std::optional<Matrix>& matrix = matrices.at(static_cast<std::size_t>(slot));
      if (matrix) matrix = matrix->with_rows(rows);
    }
  }

  friend bool operator==(const SlotMatrices&, const SlotMatrices&) = default;
};

/// Those from `first_output` on are written.
template <class Pass>
void list_operands(PlanBuilder& plan, const Pass& pass, typename Pass::Key first_output) {
  for (std::size_t index = 0; index < pass.matrices.size(); ++index) {
    const auto slot = static_cast<typename Pass::Key>(index);
    const Operand::Role role = slot >= first_output ? Operand::Role::output : Operand::Role::input;
    const std::optional<PlacedWeight> packed = pass.packed(slot);
    if (const auto found = packed ? packed->bytes() : pass.find(slot))
      plan.list({slot, name_of(slot, pass.is_backward), found->matrix, role});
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

void check_layout(Name name, const PackedLayout& layout);
/// `device` is that of the operand named `other`.
void check_packed(Name name, const PackedWeight& weight, Device device, Name other);

/// Likewise for a weight beside x. It must be E matrices of [N,K] as `shape` is, and the `view` in its place unset.
void check_packed_argument(Name name, const PackedWeight& weight, const ConstView& view, Device device,
                           const Matrix& shape, const std::function<std::string()>& basis);

/// The shape of E matrices of [N,K] that are decoded to `type`, with strides that any GEMM takes as they are.
Matrix decoded_shape(DType type, std::int64_t matrices, std::int64_t rows, std::int64_t columns);

/// Builds a valid call of a `Pass`, whose first argument is x.
template <class Pass>
struct PassValidator {
  void add(typename Pass::Key slot, const std::optional<ConstView>& view, Extents extents, Types types) {
    if (!view) return;
    check_argument(name_of(slot, call.op.is_backward), *view, call.device, extents, types, basis);
    call.op.matrices.at(static_cast<std::size_t>(slot)) = matrix_of(*view);
    call.arguments[slot].address = view->data;
  }

  /// With `transposed`, the slot's matrix is [K,N].
  void add_packed(typename Pass::Key slot, const PackedWeight& weight, const ConstView& view, const Matrix& shape,
                  bool transposed = false) {
    check_packed_argument(name_of(slot, call.op.is_backward), weight, view, call.device, shape, basis);
    call.op.matrices.at(static_cast<std::size_t>(slot)) = transposed ? shape.transposed() : shape;
    call.op.weights.at(call.op.packed_count++) = {{slot}, weight.layout};
    call.arguments[slot].address = weight.data;
  }

  /// A packed weight has no gradient.
  void check_trainable(typename Pass::Key slot, const std::optional<View>& gradient) const {
    if (gradient && call.op.packed(slot))
      refuse("{0}'s gradient is set, but {0} is packed and has none", Name(name_of(slot, true)));
  }

  ValidCall<Pass> call;
  std::function<std::string()> basis;
};

}  // namespace raddle::detail
