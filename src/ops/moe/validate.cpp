#include "src/ops/moe/layer.hpp"

#include <fmt/format.h>

#include "src/ops/groups/groups.hpp"

namespace raddle::detail {
namespace {

/// [E,I,H], whether or not it is packed.
ConstView down_of(const Experts& experts) {
  if (!experts.packed_down) return experts.down;
  const PackedLayout& layout = experts.packed_down->layout;
  check_layout("down", layout);
  return {nullptr, DType::i8, {layout.matrices, layout.columns, layout.rows}, {0, 0, 0}, {}};
}

/// Checks the arguments that both passes have, and then each that add() is given.
class Validator : public PassValidator<Layer> {
 public:
  Validator(bool is_backward, const ConstView& x, const Routing& routing, const Experts& experts,
            const Options& options)
      : PassValidator{{{{}, is_backward, experts.gate, experts.interleaved, experts.recipe.has_value()}, {}, x.device},
                      [this] {
                        return fmt::format("x of {}, {} of {} and down of {}", shape_of(x_), Name("ids"),
                                           shape_of(ids_), shape_of(down_));
                      }},
        tokens(x.shape[0]),
        columns(x.shape[1]),
        choices(routing.ids.shape[1]),
        count(down_of(experts).shape[0]),
        width(down_of(experts).shape[1]),
        x_(x),
        ids_(routing.ids),
        down_(down_of(experts)) {
    check_options(options);
    check_rank("x", x, 2, "[T,H]");
    check_rank("ids", routing.ids, 2, "[T,k]");
    check_rank("down", down_, 3, "[E,I,H]");
    check_gate("gate", experts.gate, experts.alpha, experts.limit);
    if (experts.recipe && experts.recipe != Recipe::block) {
      refuse("recipe is {}, but the layer takes only block", name_of(*experts.recipe));
    }
    add(LayerSlot::x, x, {tokens, columns}, kReals);
    add(LayerSlot::ids, routing.ids, {tokens, choices}, {DType::i32, DType::i64});
    add(LayerSlot::routing_weights, routing.weights, {tokens, choices}, kReals);
    add_weights(LayerSlot::down, experts.down, experts.packed_down, LayerSlot::down_scales, experts.down_scales, width,
                columns);
    add_weights(LayerSlot::gate_up, experts.gate_up, experts.packed_gate_up, LayerSlot::gate_up_scales,
                experts.gate_up_scales, columns, 2 * width);
    add(LayerSlot::gate_up_bias, experts.gate_up_bias, {count, 2 * width}, kReals);
    add(LayerSlot::down_bias, experts.down_bias, {count, columns}, kReals);
    add_term(LayerSlot::gate_up_a, LayerSlot::gate_up_b, experts.gate_up_low_rank, columns, 2 * width);
    add_term(LayerSlot::down_a, LayerSlot::down_b, experts.down_low_rank, width, columns);
    if (count < 1 || count > kMaxGroups) refuse("there are {} experts, but there must be 1 to {}", count, kMaxGroups);
    if (pairs() > kMaxExtent) refuse("`ids` has {} elements, but the limit is {}", pairs(), kMaxExtent);
    call.arguments[LayerSlot::alpha].number = experts.alpha;
    call.arguments[LayerSlot::limit].number = experts.limit;
    call.arguments[LayerSlot::one].number = 1;
  }

  [[nodiscard]] std::int64_t pairs() const { return tokens * choices; }

  [[nodiscard]] std::int64_t kept_columns() const {
    const auto factor = call.op.find(LayerSlot::gate_up_a);
    return 2 * width + (factor ? factor->matrix.columns : 0);
  }

  void add_factor_gradient(LayerSlot slot, const std::optional<View>& gradient, LayerSlot of) {
    if (!gradient) return;
    const auto factor = call.op.find(of);
    if (!factor) refuse("{} is set, but there is no {}", Name(name_of(slot, true)), Name(name_of(of, true)));
    add(slot, gradient, {count, factor->matrix.rows, factor->matrix.columns}, kReals);
  }

  const std::int64_t tokens, columns, choices, count, width;

 private:
  void add_weights(LayerSlot slot, const ConstView& weights, const std::optional<PackedWeight>& packed,
                   LayerSlot scales_slot, const std::optional<ConstView>& scales, std::int64_t k, std::int64_t n) {
    if (packed) {
      if (call.op.in_fp8 || scales)
        refuse("{} is packed, and takes neither a recipe nor scales", Name(name_of(slot, false)));
      return add_packed(slot, *packed, weights, decoded_shape(x_.dtype, count, n, k), true);
    }
    if (!scales) return add(slot, weights, {count, k, n}, {x_.dtype});
    add(slot, weights, {count, k, n}, {DType::e4m3, DType::e5m2});
    if (!call.op.in_fp8) refuse("{} is set, but scales take the recipe block", Name(name_of(scales_slot, false)));
    const auto blocks = [](std::int64_t extent) { return ceil_div<std::int64_t>(extent, kScaleBlock); };
    add(scales_slot, scales, {count, blocks(k), blocks(n)}, {DType::f32});
  }

  void add_term(LayerSlot a, LayerSlot b, const std::optional<LowRank>& term, std::int64_t k, std::int64_t n) {
    if (!term) return;
    const Name name = name_of(a, false);
    if (call.op.in_fp8) refuse("{} is set, but a recipe takes no low-rank term", name);
    check_rank(name, term->a, 3, "[E,K,r]");
    add(a, term->a, {count, k, term->a.shape[2]}, {x_.dtype});
    add(b, term->b, {count, term->a.shape[2], n}, {x_.dtype});
  }

  const ConstView& x_;
  const ConstView& ids_;
  ConstView down_;
};

}  // namespace

const char* name_of(LayerSlot slot, bool is_backward) {
  constexpr std::array kNames{"the workspace",
                              "x",
                              "ids",
                              "routing weights",
                              "gate_up",
                              "down",
                              "gate_up_scales",
                              "down_scales",
                              "gate_up_bias",
                              "down_bias",
                              "gate_up_low_rank's a",
                              "gate_up_low_rank's b",
                              "down_low_rank's a",
                              "down_low_rank's b",
                              "kept",
                              "out",
                              "x's gradient",
                              "the routing weights' gradient",
                              "gate_up's gradient",
                              "down's gradient",
                              "gate_up_bias's gradient",
                              "down_bias's gradient",
                              "gate_up_a's gradient",
                              "gate_up_b's gradient",
                              "down_a's gradient",
                              "down_b's gradient",
                              "alpha",
                              "limit",
                              "one"};
  return slot == LayerSlot::out && is_backward ? "out_gradient" : kNames.at(static_cast<std::size_t>(slot));
}

ValidCall<Layer> validate_forward(const ConstView& x, const Routing& routing, const Experts& experts, const View& out,
                                  const std::optional<View>& kept, const Options& options) {
  Validator layer(false, x, routing, experts, options);
  layer.add(LayerSlot::out, out, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::kept, kept, {layer.pairs(), layer.kept_columns()}, {x.dtype});
  return layer.call;
}

ValidCall<Layer> validate_backward(const ConstView& x, const Routing& routing, const Experts& experts,
                                   const ConstView& kept, const ConstView& out_gradient,
                                   const ExpertGradients& gradients, const Options& options) {
  Validator layer(true, x, routing, experts, options);
  layer.add(LayerSlot::kept, kept, {layer.pairs(), layer.kept_columns()}, {x.dtype});
  layer.add(LayerSlot::out, out_gradient, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::x_gradient, gradients.x, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::routing_gradient, gradients.routing_weights, {layer.tokens, layer.choices}, kReals);
  layer.check_trainable(LayerSlot::gate_up, gradients.gate_up);
  layer.check_trainable(LayerSlot::down, gradients.down);
  layer.add(LayerSlot::gate_up_gradient, gradients.gate_up, {layer.count, layer.columns, 2 * layer.width}, kReals);
  layer.add(LayerSlot::down_gradient, gradients.down, {layer.count, layer.width, layer.columns}, kReals);
  layer.add(LayerSlot::gate_up_bias_gradient, gradients.gate_up_bias, {layer.count, 2 * layer.width}, kReals);
  layer.add(LayerSlot::down_bias_gradient, gradients.down_bias, {layer.count, layer.columns}, kReals);
  layer.add_factor_gradient(LayerSlot::gate_up_a_gradient, gradients.gate_up_a, LayerSlot::gate_up_a);
  layer.add_factor_gradient(LayerSlot::gate_up_b_gradient, gradients.gate_up_b, LayerSlot::gate_up_b);
  layer.add_factor_gradient(LayerSlot::down_a_gradient, gradients.down_a, LayerSlot::down_a);
  layer.add_factor_gradient(LayerSlot::down_b_gradient, gradients.down_b, LayerSlot::down_b);
  return layer.call;
}

}  // namespace raddle::detail
