#include "cli/commands/other_plans.hpp"

#include "cli/input/layers.hpp"
#include "cli/input/moves.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

void add_plans(Plans& plans, const Move& move, Device device, const Options& options) {
  const CallName name(move.operation());
  const auto [source, target, scales] = unbound_views(move, device);
  if (move.block) {
    const Quantized out{target, scales, *move.block};
    plans.push_back(plan_of(validate_quantize(source, nullptr, {&out, 1}, options), options));
  } else {
    plans.push_back(plan_of(validate_copy(source.transposed(), "transposed ", target, options), options));
  }
}

Options options_of(const Flags& flags, const Target& target) {
  Options options = parse_choice(flags.choice).options;
  options.arch = target.arch();
  return options;
}

}  // namespace

bool is_gemm(const ProblemFlags& flags) { return !is_move(flags) && !is_layer(flags); }

Plans other_plans(const Flags& flags, const Target& target) {
  const Options options = options_of(flags, target);
  Plans plans;
  if (is_move(flags.problem)) {
    for (const Move& move : parse_moves(flags.problem, flags.choice)) add_plans(plans, move, target.device(), options);
    return plans;
  }
  for (const LayerSketch& layer : parse_layers(flags.problem, flags.choice, true)) {
    std::ranges::copy(plans_of(layer, target.gpu(), options), std::back_inserter(plans));
  }
  return plans;
}

KernelSet other_kernels(const Flags& flags, const Target& target) {
  KernelSet kernels;
  if (is_layer(flags.problem) && flags.problem.m.empty()) {
    for (const LayerSketch& layer : parse_layers(flags.problem, flags.choice, false)) {
      add_for_any_use(kernels, layer, *target.gpu(), options_of(flags, target));
    }
  } else {
    for (const auto& plan : other_plans(flags, target)) kernels.add(*plan);
  }
  return kernels;
}

}  // namespace raddle::detail::cli
