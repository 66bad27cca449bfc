#include "raddle/moe.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/moe/layer.hpp"

namespace raddle {

void moe_experts(const ConstView& x, const Routing& routing, const Experts& experts, const View& out,
                 const std::optional<View>& kept, const Options& options) {
  const detail::CallName name("moe_experts");
  detail::run(detail::validate_forward(x, routing, experts, out, kept, options), options);
}

void moe_experts_backward(const ConstView& x, const Routing& routing, const Experts& experts, const ConstView& kept,
                          const ConstView& out_gradient, const ExpertGradients& gradients, const Options& options) {
  const detail::CallName name("moe_experts_backward");
  detail::run(detail::validate_backward(x, routing, experts, kept, out_gradient, gradients, options), options);
}

}  // namespace raddle
