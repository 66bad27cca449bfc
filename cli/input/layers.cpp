#include "cli/input/layers.hpp"

#include "cli/input/lists.hpp"
#include "cli/input/operation.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::string_view kBackward = "_backward";

bool trains(const ProblemFlags& flags) { return operation_of(flags).ends_with(kBackward); }

/// Whether --operation is `name`, or that operation's training.
bool is_pass_of(std::string_view name, const ProblemFlags& flags) {
  return operation_of(flags) == fmt::format("{}{}", name, trains(flags) ? kBackward : "");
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

LayerShape parse_layer(const ProblemFlags& flags) {
  const DType type = parse_token_type(flags);
  const std::optional<Packing> packing = parse_layer_packing(flags);
  const Tensor weights = parse_tensor_or("--B", packing ? "" : flags.b, {type, Order::column});
  const std::string recipe = lower_case(trim(flags.recipe));
  if (!recipe.empty() && recipe != "none" && recipe != "block") {
    throw UsageError("--recipe is {}, but an experts layer takes none or block", quoted_text(flags.recipe));
  }
  if (is_fp8(weights.type) ? recipe == "none" : weights.type != type) {
    throw UsageError("--B is {}, but it must have --A's type, be packed, or be fp8 under --recipe=block",
                     quoted_text(flags.b));
  }
  const LayerShape layer{.tokens = parse_integer("--m", flags.m, 0, 0),
                         .hidden = parse_integer("--k", flags.k, 0, 0),
                         .intermediate = parse_integer("--n", flags.n, 0, 0),
                         .experts = parse_integer("--num_groups", flags.num_groups, 1, 0),
                         .top_k = parse_integer("--top_k", flags.top_k, 1, 0),
                         .type = type,
                         .weights = weights,
                         .packing = packing,
                         .in_fp8 = recipe.empty() ? is_fp8(weights.type) : recipe == "block",
                         .trains = trains(flags)};
  if (static_cast<double>(layer.experts) * static_cast<double>(layer.hidden * layer.intermediate) > 0x1p55) {
    throw UsageError("the weights are too large: an operand may have at most 2^56 elements");
  }
  return layer;
}

DenseLayerShape parse_dense_layer(const ProblemFlags& flags) {
  DenseLayerShape layer{.is_loss = is_pass_of("linear_cross_entropy", flags),
                        .tokens = parse_integer("--m", flags.m, 0, 0),
                        .hidden = parse_integer("--k", flags.k, 0, 0),
                        .width = parse_integer("--n", flags.n, 1, 0),
                        .type = parse_token_type(flags),
                        .packing = parse_layer_packing(flags),
                        .trains = trains(flags)};
  if (!flags.b.empty() && !layer.packing) {
    throw UsageError("--B is {}, but a gated MLP's must be left out, or be one of {}", quoted_text(flags.b),
                     detail::joined(names<WeightFormat>(), ", "));
  }
  if (const std::string recipe = lower_case(trim(flags.recipe)); !recipe.empty() && recipe != "none") {
    layer.recipe = parse_name<Recipe>(recipe);
    if (!layer.recipe || layer.recipe == Recipe::block_1d) {
      throw UsageError("--recipe is {}, but a gated MLP takes none, tensor, row or block", quoted_text(flags.recipe));
    }
  }
  if (!flags.bias.empty() && lower_case(trim(flags.bias)) != "none") {
    layer.bias = parse_tensor_or("--bias", flags.bias, {layer.type}).type;
  }
  return layer;
}

/// Of the flags that every layer takes.
Lists<ProblemFlags> sizes_and_types(const ProblemFlags& flags, Census& census) {
  Lists lists(flags, census);
  lists.add_numbers("--m", &ProblemFlags::m);
  lists.add_numbers("--n", &ProblemFlags::n);
  lists.add_numbers("--k", &ProblemFlags::k);
  lists.add_words("--A", &ProblemFlags::a);
  lists.add_words("--recipe", &ProblemFlags::recipe);
  return lists;
}

}  // namespace

bool is_layer(const ProblemFlags& flags) { return is_pass_of("moe_experts", flags); }

bool is_dense_layer(const ProblemFlags& flags) {
  return is_pass_of("gated_mlp", flags) || is_pass_of("linear_cross_entropy", flags);
}

std::vector<LayerShape> parse_layers(const ProblemFlags& flags, const ChoiceFlags& choice) {
  refuse_flags_but(flags, choice,
                   {"k", "num_groups", "top_k", "B", "group_size", "zero_points", "recipe", "batch_invariant"});
  if (flags.m.empty() || flags.n.empty() || flags.k.empty() || flags.num_groups.empty() || flags.top_k.empty()) {
    throw UsageError(
        "--operation={} needs --m (tokens), --k (hidden size), --n (intermediate size), --num_groups (experts) and "
        "--top_k",
        operation_of(flags));
  }
  Census census;
  Lists lists = sizes_and_types(flags, census);
  lists.add_numbers("--num_groups", &ProblemFlags::num_groups);
  lists.add_numbers("--top_k", &ProblemFlags::top_k);
  lists.add_words("--B", &ProblemFlags::b);
  lists.add_packing();
  return lists.parsed(parse_layer, flags);
}

std::vector<DenseLayerShape> parse_dense_layers(const ProblemFlags& flags, const ChoiceFlags& choice) {
  const bool is_mlp = is_pass_of("gated_mlp", flags);
  if (is_mlp) {
    refuse_flags_but(flags, choice, {"k", "B", "group_size", "zero_points", "recipe", "batch_invariant"});
  } else {
    refuse_flags_but(flags, choice, {"k", "bias", "batch_invariant"});
  }
  if (flags.m.empty() || flags.n.empty() || flags.k.empty()) {
    throw UsageError("--operation={} needs --m (tokens), --k (hidden size) and --n ({})", operation_of(flags),
                     is_mlp ? "intermediate size" : "vocabulary size");
  }
  Census census;
  Lists lists = sizes_and_types(flags, census);
  lists.add_words("--B", &ProblemFlags::b);
  lists.add_words("--bias", &ProblemFlags::bias);
  lists.add_packing();
  return lists.parsed(parse_dense_layer, flags);
}

}  // namespace raddle::detail::cli
