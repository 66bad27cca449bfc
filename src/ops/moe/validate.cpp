#include "src/ops/moe/layer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "src/core/checks.hpp"
#include "src/core/joined.hpp"
#include "src/ops/groups/groups.hpp"

namespace raddle::detail {
namespace {

using Shape = std::initializer_list<std::int64_t>;
using Types = std::initializer_list<DType>;

constexpr Types kReals{DType::f16, DType::bf16, DType::f32};

void check_rank(Name name, const ConstView& view, int rank, const char* axes) {
  if (view.rank != rank) refuse("{} has rank {}, but it must be {}", name, view.rank, axes);
}

void check_gate(const Experts& experts) {
  check_enum("gate", experts.gate);
  const Experts defaults;
  const bool has_alpha = experts.gate == Gate::clamped_swiglu;
  if (!has_alpha && experts.alpha != defaults.alpha) {
    refuse("alpha is {}, but only clamped_swiglu has one, not {}", experts.alpha, name_of(experts.gate));
  }
  if (!has_alpha && experts.gate != Gate::limited_swiglu && experts.limit != defaults.limit) {
    refuse("limit is {}, but only clamped_swiglu and limited_swiglu have one, not {}", experts.limit,
           name_of(experts.gate));
  }
  if (!(experts.limit >= 0)) refuse("limit is {}, but it must not be negative", experts.limit);
}

/// Checks the arguments that both passes have, and then each that add() is given.
class Validator {
 public:
  Validator(bool is_backward, const ConstView& x, const Routing& routing, const Experts& experts,
            const Options& options)
      : call{{is_backward, experts.gate, experts.interleaved, experts.recipe.has_value()}, {}, x.device},
        tokens(x.shape[0]),
        columns(x.shape[1]),
        choices(routing.ids.shape[1]),
        count(experts.down.shape[0]),
        width(experts.down.shape[1]),
        x_(x),
        ids_(routing.ids),
        down_(experts.down) {
    check_options(options);
    check_rank("x", x, 2, "[T,H]");
    check_rank("ids", routing.ids, 2, "[T,k]");
    check_rank("down", experts.down, 3, "[E,I,H]");
    check_gate(experts);
    if (experts.recipe && experts.recipe != Recipe::block) {
      refuse("recipe is {}, but the layer takes only block", name_of(*experts.recipe));
    }
    add(LayerSlot::x, x, {tokens, columns}, kReals);
    add(LayerSlot::ids, routing.ids, {tokens, choices}, {DType::i32, DType::i64});
    add(LayerSlot::routing_weights, routing.weights, {tokens, choices}, kReals);
    add_weights(LayerSlot::down, experts.down, LayerSlot::down_scales, experts.down_scales, width, columns);
    add_weights(LayerSlot::gate_up, experts.gate_up, LayerSlot::gate_up_scales, experts.gate_up_scales, columns,
                2 * width);
    add(LayerSlot::gate_up_bias, experts.gate_up_bias, {count, 2 * width}, kReals);
    add(LayerSlot::down_bias, experts.down_bias, {count, columns}, kReals);
    if (count < 1 || count > kMaxGroups) refuse("there are {} experts, but there must be 1 to {}", count, kMaxGroups);
    if (pairs() > kMaxExtent) refuse("`ids` has {} elements, but the limit is {}", pairs(), kMaxExtent);
    call.arguments[LayerSlot::alpha].number = experts.alpha;
    call.arguments[LayerSlot::limit].number = experts.limit;
  }

  [[nodiscard]] std::int64_t pairs() const { return tokens * choices; }

  void add(LayerSlot slot, const std::optional<ConstView>& given, Shape shape, Types types) {
    if (!given) return;
    const ConstView& view = *given;
    const Name name = name_of(slot, call.op.is_backward);
    check_view(name, view, x_.device, "x");
    if (!std::ranges::equal(std::span(view.shape).first(static_cast<std::size_t>(view.rank)), shape)) {
      refuse("{} is {}, but with x of {}, `ids` of {} and down of {} it must be {}", name, shape_of(view), shape_of(x_),
             shape_of(ids_), shape_of(down_), joined(shape, "x"));
    }
    if (std::ranges::find(types, view.dtype) == types.end()) {
      std::string allowed;
      for (const DType type : types) allowed += fmt::format("{}{}", allowed.empty() ? "" : " or ", name_of(type));
      refuse<Error::Kind::unsupported_type>("{} is {}, but it must be {}", name, name_of(view.dtype), allowed);
    }
    call.op.matrices.at(static_cast<std::size_t>(slot)) = matrix_of(view);
    call.arguments[slot].address = view.data;
  }

  ValidCall<Layer> call;
  const std::int64_t tokens, columns, choices, count, width;

 private:
  void add_weights(LayerSlot slot, const ConstView& weights, LayerSlot scales_slot,
                   const std::optional<ConstView>& scales, std::int64_t k, std::int64_t n) {
    if (!scales) return add(slot, weights, {count, k, n}, {x_.dtype});
    add(slot, weights, {count, k, n}, {DType::e4m3, DType::e5m2});
    if (!call.op.in_fp8) refuse("{} is set, but scales take the recipe block", Name(name_of(scales_slot, false)));
    const auto blocks = [](std::int64_t extent) { return ceil_div<std::int64_t>(extent, kScaleBlock); };
    add(scales_slot, scales, {count, blocks(k), blocks(n)}, {DType::f32});
  }

  const ConstView& x_;
  const ConstView& ids_;
  const ConstView& down_;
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
                              "kept",
                              "out",
                              "x's gradient",
                              "the routing weights' gradient",
                              "gate_up's gradient",
                              "down's gradient",
                              "gate_up_bias's gradient",
                              "down_bias's gradient",
                              "alpha",
                              "limit"};
  return slot == LayerSlot::out && is_backward ? "out_gradient" : kNames.at(static_cast<std::size_t>(slot));
}

ValidCall<Layer> validate_forward(const ConstView& x, const Routing& routing, const Experts& experts, const View& out,
                                  const std::optional<View>& kept, const Options& options) {
  Validator layer(false, x, routing, experts, options);
  layer.add(LayerSlot::out, out, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::kept, kept, {layer.pairs(), 2 * layer.width}, {x.dtype});
  return layer.call;
}

ValidCall<Layer> validate_backward(const ConstView& x, const Routing& routing, const Experts& experts,
                                   const ConstView& kept, const ConstView& out_gradient,
                                   const ExpertGradients& gradients, const Options& options) {
  Validator layer(true, x, routing, experts, options);
  layer.add(LayerSlot::kept, kept, {layer.pairs(), 2 * layer.width}, {x.dtype});
  layer.add(LayerSlot::out, out_gradient, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::x_gradient, gradients.x, {layer.tokens, layer.columns}, {x.dtype});
  layer.add(LayerSlot::routing_gradient, gradients.routing_weights, {layer.tokens, layer.choices}, kReals);
  layer.add(LayerSlot::gate_up_gradient, gradients.gate_up, {layer.count, layer.columns, 2 * layer.width}, kReals);
  layer.add(LayerSlot::down_gradient, gradients.down, {layer.count, layer.width, layer.columns}, kReals);
  layer.add(LayerSlot::gate_up_bias_gradient, gradients.gate_up_bias, {layer.count, 2 * layer.width}, kReals);
  layer.add(LayerSlot::down_bias_gradient, gradients.down_bias, {layer.count, layer.columns}, kReals);
  return layer.call;
}

}  // namespace raddle::detail
