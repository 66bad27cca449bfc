// Checks the arguments of an experts layer.
#pragma once

#include <vector>

#include "raddle/moe.hpp"
#include "src/plan/problem.hpp"

namespace raddle::detail {

/// A valid layer.
struct Layer {
  ConstView x;
  Routing routing;
  Experts experts;
  std::vector<NamedMemory> memory{};

  [[nodiscard]] std::int64_t tokens() const { return x.shape[0]; }
  [[nodiscard]] std::int64_t columns() const { return x.shape[1]; }
  [[nodiscard]] std::int64_t choices() const { return routing.ids.shape[1]; }
  [[nodiscard]] std::int64_t pairs() const { return tokens() * choices(); }
  [[nodiscard]] std::int64_t count() const { return experts.down.shape[0]; }
  [[nodiscard]] std::int64_t width() const { return experts.down.shape[1]; }
};

Layer validate_forward(Layer layer, const View& out, const std::optional<View>& kept);
Layer validate_backward(Layer layer, const ConstView& kept, const ConstView& out_gradient,
                        const ExpertGradients& gradients);

}  // namespace raddle::detail
