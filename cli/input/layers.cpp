#include "cli/input/layers.hpp"

#include "cli/input/lists.hpp"
#include "cli/input/operation.hpp"

namespace raddle::detail::cli {
namespace {

LayerShape parse_layer(const ProblemFlags& flags) {
  const auto [type, order] = parse_tensor_or("--A", flags.a, {});
  const Tensor weights = parse_tensor_or("--B", flags.b, {type, Order::column});
  const std::string recipe = lower_case(trim(flags.recipe));
  if (!recipe.empty() && recipe != "none" && recipe != "block") {
    throw UsageError("--recipe is {}, but an experts layer takes none or block", quoted_text(flags.recipe));
  }
  if (order != Order::row || (type != DType::f16 && type != DType::bf16 && type != DType::f32) ||
      lower_case(flags.a + flags.b).find("tf32") != std::string::npos) {
    throw UsageError("an experts layer takes a row-major --A of f16, bf16 or f32, and no tf32");
  }
  if (is_fp8(weights.type) ? recipe == "none" : weights.type != type) {
    throw UsageError("--B is {}, but it must have --A's type, or be fp8 under --recipe=block", quoted_text(flags.b));
  }
  const LayerShape layer{.tokens = parse_integer("--m", flags.m, 0, 0),
                         .hidden = parse_integer("--k", flags.k, 0, 0),
                         .intermediate = parse_integer("--n", flags.n, 0, 0),
                         .experts = parse_integer("--num_groups", flags.num_groups, 1, 0),
                         .top_k = parse_integer("--top_k", flags.top_k, 1, 0),
                         .type = type,
                         .weights = weights,
                         .in_fp8 = recipe.empty() ? is_fp8(weights.type) : recipe == "block",
                         .trains = operation_of(flags) == "moe_experts_backward"};
  if (static_cast<double>(layer.experts) * static_cast<double>(layer.hidden * layer.intermediate) > 0x1p55) {
    throw UsageError("the weights are too large: an operand may have at most 2^56 elements");
  }
  return layer;
}

}  // namespace

bool is_layer(const ProblemFlags& flags) {
  return operation_of(flags) == "moe_experts" || operation_of(flags) == "moe_experts_backward";
}

std::vector<LayerShape> parse_layers(const ProblemFlags& flags, const ChoiceFlags& choice) {
  refuse_flags_but(flags, choice, {"k", "num_groups", "top_k", "B", "recipe", "batch_invariant"});
  if (flags.m.empty() || flags.n.empty() || flags.k.empty() || flags.num_groups.empty() || flags.top_k.empty()) {
    throw UsageError(
        "--operation={} needs --m (tokens), --k (hidden size), --n (intermediate size), --num_groups (experts) and "
        "--top_k",
        operation_of(flags));
  }
  Census census;
  Lists lists(flags, census);
  lists.add_numbers("--m", &ProblemFlags::m);
  lists.add_numbers("--n", &ProblemFlags::n);
  lists.add_numbers("--k", &ProblemFlags::k);
  lists.add_numbers("--num_groups", &ProblemFlags::num_groups);
  lists.add_numbers("--top_k", &ProblemFlags::top_k);
  lists.add_words("--A", &ProblemFlags::a);
  lists.add_words("--B", &ProblemFlags::b);
  lists.add_words("--recipe", &ProblemFlags::recipe);
  return lists.parsed(parse_layer, flags);
}

}  // namespace raddle::detail::cli
