#include "cli/input/layers.hpp"

#include "cli/input/lists.hpp"
#include "cli/input/operation.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::string_view kBackward = "_backward";

using LayerKind = LayerSketch::Kind;

bool trains(const ProblemFlags& flags) { return operation_of(flags).ends_with(kBackward); }

/// Of --operation, or of the operation whose training it is.
std::optional<LayerKind> kind_of(const ProblemFlags& flags) {
  for (const auto& [name, kind] : {std::pair{"linear", LayerKind::linear},
                                   {"moe_experts", LayerKind::experts},
                                   {"gated_mlp", LayerKind::mlp},
                                   {"linear_cross_entropy", LayerKind::loss}}) {
    if (operation_of(flags) == fmt::format("{}{}", name, trains(flags) ? kBackward : "")) return kind;
  }
  return std::nullopt;
}

DType parse_token_type(const ProblemFlags& flags) {
  const auto [type, order] = parse_tensor_or("--A", flags.a, {});
  if (order != Order::row || !is_float(type) || lower_case(flags.a + flags.b).find("tf32") != std::string::npos) {
    throw UsageError("--operation={} takes a row-major --A of f16, bf16 or f32, and no tf32", operation_of(flags));
  }
  return type;
}

std::optional<Packing> parse_layer_packing(const ProblemFlags& flags) {
  const std::optional<Packing> packing = parse_packing(flags, parse_token_type(flags));
  const bool has_recipe = !flags.recipe.empty() && lower_case(trim(flags.recipe)) != "none";
  refuse_beside_packed(flags, packing && has_recipe, "--recipe", flags.recipe, "takes no recipe");
  return packing;
}

void parse_experts(LayerSketch& layer, const ProblemFlags& flags) {
  const Tensor weights = parse_tensor_or("--B", layer.packing ? "" : flags.b, {layer.type, Order::column});
  const std::string recipe = lower_case(trim(flags.recipe));
  if (!recipe.empty() && recipe != "none" && recipe != "block") {
    throw UsageError("--recipe is {}, but an experts layer takes none or block", quoted_text(flags.recipe));
  }
  if (is_fp8(weights.type) ? recipe == "none" : weights.type != layer.type) {
    throw UsageError("--B is {}, but it must have --A's type, be packed, or be fp8 under --recipe=block",
                     quoted_text(flags.b));
  }
  layer.experts = parse_integer("--num_groups", flags.num_groups, 1, 0);
  layer.top_k = parse_integer("--top_k", flags.top_k, 1, 0);
  layer.transposed = weights.order == Order::row;
  if (is_fp8(weights.type)) layer.fp8_weights = weights.type;
  if (is_fp8(weights.type) || recipe == "block") layer.recipe = Recipe::block;
  if (static_cast<double>(layer.experts) * static_cast<double>(layer.hidden * layer.width) > 0x1p55) {
    throw UsageError("the weights are too large: an operand may have at most 2^56 elements");
  }
}

void parse_dense_layer(LayerSketch& layer, const ProblemFlags& flags) {
  const char* const noun = layer.kind == LayerKind::mlp ? "a gated MLP" : "a linear layer";
  if (!flags.b.empty() && !layer.packing) {
    throw UsageError("--B is {}, but {}'s must be left out, or be one of {}", quoted_text(flags.b), noun,
                     detail::joined(names<WeightFormat>(), ", "));
  }
  if (const std::string recipe = lower_case(trim(flags.recipe)); !recipe.empty() && recipe != "none") {
    layer.recipe = parse_name<Recipe>(recipe);
    if (!layer.recipe || layer.recipe == Recipe::block_1d) {
      throw UsageError("--recipe is {}, but {} takes none, tensor, row or block", quoted_text(flags.recipe), noun);
    }
  }
  if (!flags.bias.empty() && lower_case(trim(flags.bias)) != "none") {
    layer.bias = parse_tensor_or("--bias", flags.bias, {layer.type}).type;
  }
}

LayerSketch parse_layer(const ProblemFlags& flags) {
  const LayerKind kind = kind_of(flags).value();
  LayerSketch layer{.kind = kind,
                    .tokens = parse_integer("--m", flags.m, 0, 0),
                    .hidden = parse_integer("--k", flags.k, 0, 0),
                    .width = parse_integer("--n", flags.n, kind == LayerKind::experts ? 0 : 1, 0),
                    .type = parse_token_type(flags),
                    .wants_x = trains(flags),
                    .wants_weights = trains(flags)};
  if (const std::optional<Packing> packing = parse_layer_packing(flags)) {
    layer.packing = std::bind_front(layout_of, *packing, layer.type);
  }
  (kind == LayerKind::experts ? parse_experts : parse_dense_layer)(layer, flags);
  return layer;
}

/// Refuses the flags that the layer does not take. Returns those that it needs, beside --m.
const char* check_flags(LayerKind kind, const ProblemFlags& flags, const ChoiceFlags& choice) {
  switch (kind) {
    case LayerKind::experts:
      refuse_flags_but(flags, choice,
                       {"k", "num_groups", "top_k", "B", "group_size", "zero_points", "recipe", "batch_invariant"});
      return "--k (hidden size), --n (intermediate size), --num_groups (experts) and --top_k";
    case LayerKind::mlp:
      refuse_flags_but(flags, choice, {"k", "B", "group_size", "zero_points", "recipe", "batch_invariant"});
      return "--k (hidden size) and --n (intermediate size)";
    case LayerKind::loss:
      refuse_flags_but(flags, choice, {"k", "bias", "batch_invariant"});
      return "--k (hidden size) and --n (vocabulary size)";
    default:
      refuse_flags_but(flags, choice, {"k", "B", "group_size", "zero_points", "recipe", "bias", "batch_invariant"});
      return "--k (inputs) and --n (outputs)";
  }
}

}  // namespace

bool is_layer(const ProblemFlags& flags) { return kind_of(flags).has_value(); }

std::vector<LayerSketch> parse_layers(const ProblemFlags& flags, const ChoiceFlags& choice, bool needs_tokens) {
  const LayerKind kind = kind_of(flags).value();
  const char* const needed = check_flags(kind, flags, choice);
  const bool lacks_experts = kind == LayerKind::experts && (flags.num_groups.empty() || flags.top_k.empty());
  if ((needs_tokens && flags.m.empty()) || flags.n.empty() || flags.k.empty() || lacks_experts) {
    throw UsageError("--operation={} needs {}{}", operation_of(flags), needs_tokens ? "--m (tokens), " : "", needed);
  }
  Census census;
  Lists lists(flags, census);
  lists.add_numbers("--m", &ProblemFlags::m);
  lists.add_numbers("--n", &ProblemFlags::n);
  lists.add_numbers("--k", &ProblemFlags::k);
  lists.add_words("--A", &ProblemFlags::a);
  lists.add_words("--recipe", &ProblemFlags::recipe);
  lists.add_numbers("--num_groups", &ProblemFlags::num_groups);
  lists.add_numbers("--top_k", &ProblemFlags::top_k);
  lists.add_words("--B", &ProblemFlags::b);
  lists.add_words("--bias", &ProblemFlags::bias);
  lists.add_packing();
  return lists.parsed(parse_layer, flags);
}

}  // namespace raddle::detail::cli
