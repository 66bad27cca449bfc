#include <fmt/format.h>

#include "kernels/moe_derivative/host.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/layer/packed.hpp"
#include "src/ops/mlp/factors.hpp"
#include "src/ops/mlp/mlp.hpp"

namespace raddle::detail {
namespace {

/// A scale for each row takes the place of a single one where a token must not depend on the others, and in the forward
/// pass. There it saves a pass for the amax, and lets one GEMM multiply by two weights.
std::optional<Recipe> recipe_of(const MlpPass& pass, const Preferences& preferences) {
  return pass.recipe == Recipe::tensor && (!pass.is_backward || preferences.batch_invariant) ? Recipe::row
                                                                                             : pass.recipe;
}

class MlpLowering {
 public:
  MlpLowering(PlanBuilder& plan, const MlpPass& pass)
      : plan_(plan),
        pass_(pass),
        planner_(plan),
        factors_(plan, recipe_of(pass, plan.preferences())),
        x_(pass[MlpSlot::x]),
        width_(pass[MlpSlot::gate].matrix.rows) {}

  void run() {
    pass_.is_backward ? backward() : forward();
    planner_.check_forced_kernel();
  }

 private:
  using Role = GateConfig::Role;

  /// Of the gate and the up projection.
  struct Gradient {
    PlacedMatrix plain{};
    BothWays quantized{};  // instead, if the gate quantises
  };

  void forward() {
    const DenseFactor hidden = gate_quantizes() ? activate_and_quantize() : factors_.activations(activate());
    project(hidden, MlpSlot::down, pass_[MlpSlot::out]);
  }

  void project(const DenseFactor& rows, MlpSlot weights, const PlacedMatrix& result) {
    const PlanBuilder::Scope scope(plan_);
    LayerGemm gemm = factors_.gemm(rows, factors_.weights(pass_[weights]), result);
    if (const auto packed = pass_.packed(weights)) multiply_by_packed(plan_, gemm, *packed);
    add(gemm);
  }

  /// For the backward pass. It may take scratch.
  DenseFactor transposed_weights(MlpSlot slot) {
    const auto packed = pass_.packed(slot);
    const bool expands = packed && !x_.matrix.empty();
    return factors_.weights((expands ? expanded(plan_, *packed, x_.matrix.dtype) : pass_[slot]).transposed());
  }

  /// Whether one GEMM can read the gate's weights and the up projection's where they are.
  [[nodiscard]] bool reads_both_in_place() const {
    const auto gate = pass_.packed(MlpSlot::gate);
    const auto up = pass_.packed(MlpSlot::up);
    if (!gate && !up) return weights_of(0).matrix == weights_of(1).matrix && rows_are_aligned(weights_of(0).matrix);
    return gate && up && gate->layout == up->layout && !gate->layout.has_global_scale && !gate->layout.has_order &&
           width_ % kPanelRows == 0 && decodes_in_place(plan_, gate->layout, x_.matrix.dtype);
  }

  DenseFactor activate_and_quantize() {
    const DenseFactor hidden = factors_.take_both(shape_of_rows(width_).matrix, true, false).rows;
    GateOperands operands = gate_operands(Role::forward, hidden.values);
    operands.hidden_scales = hidden.scales;
    add_gated_gemm(operands);
    return hidden;
  }

  PlacedMatrix activate() {
    const PlacedMatrix hidden = take_rows(width_);
    GateOperands operands = gate_operands(Role::forward, hidden);
    if (fuses() && (pass_.recipe || reads_both_in_place())) {
      add_gated_gemm(operands);
      return hidden;
    }
    const PlanBuilder::Scope scope(plan_);
    const DenseFactor rows = factors_.activations(x_);
    const std::optional<PlacedMatrix> kept = std::exchange(operands.kept, std::nullopt);
    const PlacedMatrix both = kept ? *kept : take_rows(2 * width_);
    for (const int half : {0, 1}) project(rows, slot_of(half), both.columns(half * width_, width_));
    add_gate(plan_, both, operands);
    return hidden;
  }

  /// One GEMM for the gate and the up projection.
  void add_gated_gemm(const GateOperands& operands) {
    const PlanBuilder::Scope scope(plan_);
    const DenseFactor rows = factors_.activations(x_);
    DenseFactor both =
        pass_.recipe ? factors_.stacked_weights(weights_of(0), weights_of(1)) : DenseFactor{{weights_of(0)}};
    both.values.matrix.rows = 2 * width_;
    LayerGemm gemm = factors_.gemm(rows, both, shape_of_rows(2 * width_));
    if (const auto packed = pass_.packed(MlpSlot::gate)) multiply_by_packed(plan_, gemm, *packed);
    gemm.set_gate(operands);
    gemm.fusion.up =
        pass_.recipe ? both.values.place + both.values.matrix.byte_offset(0, width_, 0) : weights_of(1).place;
    add(gemm);
  }

  void backward() {
    const auto of_x = pass_.find(MlpSlot::x_gradient);
    const std::array of_weights{pass_.find(MlpSlot::gate_gradient), pass_.find(MlpSlot::up_gradient)};
    const bool wants_weights = of_weights[0] || of_weights[1];
    if (!of_x && !wants_weights) return backward_to_down();

    const Gradient gradient = gate_quantizes()
                                  ? Gradient{.quantized = factors_.take_both(shape_of_rows(2 * width_).matrix,
                                                                             of_x.has_value(), wants_weights)}
                                  : Gradient{take_rows(2 * width_)};
    backward_through_gate(gradient);
    const DenseFactor x_columns = wants_weights ? factors_.activations(x_.transposed()) : DenseFactor{};
    for (const int half : {0, 1}) {
      const PlanBuilder::Scope scope(plan_);
      const std::optional<PlacedMatrix>& target = half == 0 ? of_weights[0] : of_weights[1];
      const BothWays own = gate_quantizes() ? gradient.quantized.half(half)
                                            : factors_.gradient(gradient.plain.columns(half * width_, width_),
                                                                of_x.has_value(), target.has_value());
      if (target) add(factors_.gemm(own.columns, x_columns, *target));
      if (!of_x) continue;
      LayerGemm share = factors_.gemm(own.rows, transposed_weights(slot_of(half)), *of_x);
      if (half == 1) share.add_to_result({MlpSlot::one});
      add(share);
    }
  }

  /// Where no other gradient is wanted.
  void backward_to_down() {
    const auto of_down = pass_.find(MlpSlot::down_gradient);
    if (!of_down) return;
    const PlacedMatrix hidden = take_rows(width_);
    GateOperands operands = gate_operands(Role::forward, hidden);
    const PlacedMatrix kept = std::exchange(operands.kept, std::nullopt).value();
    add_gate(plan_, kept, operands);
    const BothWays given = factors_.gradient(pass_[MlpSlot::out], false, true);
    add(factors_.gemm(given.columns, factors_.activations(hidden.transposed()), *of_down));
  }

  /// The activation is made again on the way, for down's gradient.
  void backward_through_gate(const Gradient& gradient) {
    const PlanBuilder::Scope scope(plan_);
    const auto of_down = pass_.find(MlpSlot::down_gradient);
    const BothWays given = factors_.gradient(pass_[MlpSlot::out], true, of_down.has_value());
    const BothWays hidden =
        gate_quantizes() ? factors_.take_both(shape_of_rows(width_).matrix, false, of_down.has_value()) : BothWays{};
    GateOperands operands = gate_operands(Role::gradient, gate_quantizes() ? PlacedMatrix{} : take_rows(width_));
    operands.gradient = gradient.plain;
    differentiate(given.rows, operands, {gradient.quantized.outputs, hidden.outputs});
    if (!of_down) return;
    add(factors_.gemm(given.columns,
                      gate_quantizes() ? hidden.columns : factors_.activations(operands.hidden.transposed()),
                      *of_down));
  }

  void differentiate(const DenseFactor& rows, const GateOperands& operands, const DerivativeOutputs& outputs) {
    const PlanBuilder::Scope scope(plan_);
    const PlacedMatrix result = fuses() ? shape_of_rows(width_) : take_rows(width_);
    LayerGemm gemm = factors_.gemm(rows, transposed_weights(MlpSlot::down), result);
    if (fuses()) gemm.set_gate(operands);
    add(gemm);
    if (gate_quantizes()) return add_quantized_derivative(plan_, result, operands, outputs, std::nullopt);
    if (!fuses()) add_gate(plan_, result, operands);
  }

  [[nodiscard]] bool can_fuse() const { return can_fuse_gate(plan_, x_.matrix, width_, pass_.find(MlpSlot::kept)); }
  /// Whether the GEMMs' epilogues make the activation and its derivative in 16 bits.
  [[nodiscard]] bool fuses() const { return can_fuse() && pass_.recipe != Recipe::block; }
  /// Under block scales, the first GEMM's epilogue quantises the activation. The derivative is quantised both ways,
  /// which takes a square of tokens and features, so a pass of its own makes it.
  [[nodiscard]] bool gate_quantizes() const {
    return can_fuse() && pass_.recipe == Recipe::block && width_ % kScaleBlock == 0;
  }

  static MlpSlot slot_of(int half) { return half == 0 ? MlpSlot::gate : MlpSlot::up; }
  [[nodiscard]] PlacedMatrix weights_of(int half) const { return pass_[slot_of(half)]; }
  [[nodiscard]] PlacedMatrix shape_of_rows(std::int64_t columns) const {
    return unstored(x_.matrix.dtype, x_.matrix.rows, columns);
  }

  [[nodiscard]] GateOperands gate_operands(Role role, const PlacedMatrix& hidden) const {
    return {.config = {role, pass_.activation},
            .kept = pass_.find(MlpSlot::kept),
            .width = width_,
            .hidden = hidden,
            .alpha = {MlpSlot::alpha},
            .limit = {MlpSlot::limit}};
  }

  PlacedMatrix take_rows(std::int64_t columns) { return plan_.scratch(x_.matrix.dtype, x_.matrix.rows, columns); }

  void add(const LayerGemm& gemm) { lower_gemm(plan_, planner_.assemble(gemm.problem), gemm.places, gemm.fusion); }

  PlanBuilder& plan_;
  const MlpPass& pass_;
  LayerPlanner planner_;
  DenseFactors factors_;
  PlacedMatrix x_;
  std::int64_t width_;
};

MlpPass with_tokens(MlpPass pass, std::int64_t tokens) {
  pass.set_rows({MlpSlot::x, MlpSlot::kept, MlpSlot::out, MlpSlot::x_gradient}, tokens);
  return pass;
}

}  // namespace

Hash hash_of(const MlpPass& pass) {
  return Hash().add(pass[MlpSlot::x].matrix).add(pass[MlpSlot::gate].matrix).add(pass.is_backward);
}

void lower(PlanBuilder& plan, const MlpPass& pass) {
  list_operands(plan, pass, pass.is_backward ? MlpSlot::x_gradient : MlpSlot::kept);
  plan.list({MlpSlot::one, "one", packed_row(DType::f32, 1), Operand::Role::scalar});
  const Matrix x = pass[MlpSlot::x].matrix;
  plan.describe(fmt::format("the {} pass of a gated MLP of {}x{} for {}, in {}",
                            pass.is_backward ? "backward" : "forward", x.columns, pass[MlpSlot::gate].matrix.rows,
                            counted(x.rows, "token"), pass.recipe ? "fp8" : name_of(x.dtype)));
  plan.vary_tokens(pass, with_tokens);
  MlpLowering(plan, pass).run();
}

}  // namespace raddle::detail
