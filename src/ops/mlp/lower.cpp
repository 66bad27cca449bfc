#include <fmt/format.h>

#include "src/ops/gemm/planner/normalise.hpp"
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

  void forward() {
    const PlacedMatrix hidden = take_rows(width_);
    activate(hidden);
    const DenseFactor rows = factors_.activations(hidden);
    add(factors_.gemm(rows, factors_.weights(pass_[MlpSlot::down]), pass_[MlpSlot::out]));
  }

  void activate(const PlacedMatrix& hidden) {
    const PlanBuilder::Scope scope(plan_);
    const PlacedMatrix gate = pass_[MlpSlot::gate];
    const PlacedMatrix up = pass_[MlpSlot::up];
    const DenseFactor rows = factors_.activations(x_);
    GateOperands operands = gate_operands(Role::forward, hidden);
    const bool reads_both = pass_.recipe ? pass_.recipe != Recipe::block || width_ % kScaleBlock == 0
                                         : gate.matrix == up.matrix && rows_are_aligned(gate.matrix);
    if (fuses() && reads_both) {
      DenseFactor both = pass_.recipe ? factors_.stacked_weights(gate, up) : DenseFactor{{gate}};
      both.values.matrix.rows = 2 * width_;
      LayerGemm fused = factors_.gemm(rows, both, unstored(x_.matrix.dtype, x_.matrix.rows, 2 * width_));
      fused.set_gate(operands);
      fused.fusion.up = pass_.recipe ? both.values.place + both.values.matrix.byte_offset(0, width_, 0) : up.place;
      return add(fused);
    }
    const std::optional<PlacedMatrix> kept = std::exchange(operands.kept, std::nullopt);
    const PlacedMatrix both = kept ? *kept : take_rows(2 * width_);
    for (const int half : {0, 1}) {
      const PlanBuilder::Scope weights(plan_);
      add(factors_.gemm(rows, factors_.weights(half == 0 ? gate : up), both.columns(half * width_, width_)));
    }
    add_gate(plan_, both, operands);
  }

  void backward() {
    const auto of_x = pass_.find(MlpSlot::x_gradient);
    const auto of_gate = pass_.find(MlpSlot::gate_gradient);
    const auto of_up = pass_.find(MlpSlot::up_gradient);
    const bool passes_gate = of_x || of_gate || of_up;
    const auto gradient = passes_gate ? std::optional(take_rows(2 * width_)) : std::nullopt;
    backward_down(gradient);
    if (!gradient) return;

    const DenseFactor x_columns = of_gate || of_up ? factors_.activations(x_.transposed()) : DenseFactor{};
    for (const int half : {0, 1}) {
      const PlanBuilder::Scope scope(plan_);
      const std::optional<PlacedMatrix>& of_weights = half == 0 ? of_gate : of_up;
      const BothWays own =
          factors_.gradient(gradient->columns(half * width_, width_), of_x.has_value(), of_weights.has_value());
      if (of_weights) add(factors_.gemm(own.columns, x_columns, *of_weights));
      if (!of_x) continue;
      const PlacedMatrix weights = pass_[half == 0 ? MlpSlot::gate : MlpSlot::up];
      LayerGemm share = factors_.gemm(own.rows, factors_.weights(weights.transposed()), *of_x);
      if (half == 1) share.add_to_result({MlpSlot::one});
      add(share);
    }
  }

  /// From the output's gradient through the down projection, and through the gate if its `gradient` is wanted. The
  /// activation is made again on the way.
  void backward_down(const std::optional<PlacedMatrix>& gradient) {
    const PlanBuilder::Scope scope(plan_);
    const auto of_down = pass_.find(MlpSlot::down_gradient);
    const BothWays given = factors_.gradient(pass_[MlpSlot::out], gradient.has_value(), of_down.has_value());
    const PlacedMatrix hidden = take_rows(width_);
    if (gradient) {
      differentiate(given.rows, hidden, *gradient);
    } else if (of_down) {
      GateOperands operands = gate_operands(Role::forward, hidden);
      add_gate(plan_, std::exchange(operands.kept, std::nullopt).value(), operands);
    }
    if (of_down) add(factors_.gemm(given.columns, factors_.activations(hidden.transposed()), *of_down));
  }

  void differentiate(const DenseFactor& rows, const PlacedMatrix& hidden, const PlacedMatrix& gradient) {
    const PlanBuilder::Scope scope(plan_);
    GateOperands operands = gate_operands(Role::gradient, hidden);
    operands.gradient = gradient;
    const PlacedMatrix result = fuses() ? unstored(x_.matrix.dtype, x_.matrix.rows, width_) : take_rows(width_);
    LayerGemm gemm = factors_.gemm(rows, factors_.weights(pass_[MlpSlot::down].transposed()), result);
    if (fuses()) gemm.set_gate(operands);
    add(gemm);
    if (!fuses()) add_gate(plan_, result, operands);
  }

  [[nodiscard]] bool fuses() const { return can_fuse_gate(plan_, x_.matrix, width_, pass_.find(MlpSlot::kept)); }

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
  MlpLowering(plan, pass).run();
}

}  // namespace raddle::detail
