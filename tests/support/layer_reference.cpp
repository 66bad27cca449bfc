#include "tests/support/layer_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "tests/support/reference.hpp"

namespace raddle::test {
namespace {

double gated(const Experts& experts, double g, double u) {
  if (experts.gate == Gate::swiglu) return reference_activation(Activation::silu, g) * u;
  if (experts.gate == Gate::geglu) return reference_activation(Activation::gelu, g) * u;
  if (experts.gate == Gate::geglu_tanh)
    return g / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) * u;
  const double limit = experts.limit;
  if (experts.gate == Gate::limited_swiglu)
    return reference_activation(Activation::silu, std::min(g, limit)) * std::clamp(u, -limit, limit);
  return std::min(g, limit) / (1 + std::exp(-experts.alpha * std::min(g, limit))) * (std::clamp(u, -limit, limit) + 1);
}

std::vector<double> packed(const Tensor& tensor) {
  std::vector<double> values;
  tensor.for_each([&](Index at) { values.push_back(tensor.get(at)); });
  return values;
}

/// Of those that are not zero.
double root_mean_square(std::span<const double> values) {
  const auto nonzero = static_cast<double>(std::ranges::count_if(values, [](double value) { return value != 0; }));
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / std::max(nonzero, 1.0));
}

}  // namespace

std::array<std::vector<double>, 7> layer_reference(const LayerInputs& inputs) {
  const auto count = static_cast<std::size_t>(inputs.down.extents().batch);
  const auto width = static_cast<std::size_t>(inputs.down.extents().row);
  const auto columns = static_cast<std::size_t>(inputs.down.extents().column);
  const auto choices = static_cast<std::size_t>(inputs.ids.extents().column);
  const auto x = packed(inputs.x);
  const auto ids = packed(inputs.ids);
  const auto weights = packed(inputs.weights);
  const auto gate_up = packed(inputs.gate_up);
  const auto down = packed(inputs.down);
  const auto dy = packed(inputs.out_gradient);
  const auto first_bias =
      inputs.gate_up_bias != nullptr ? packed(*inputs.gate_up_bias) : std::vector<double>(count * 2 * width);
  const auto second_bias =
      inputs.down_bias != nullptr ? packed(*inputs.down_bias) : std::vector<double>(count * columns);
  std::array results{x, x, weights, gate_up, down, first_bias, second_bias};
  for (auto& result : results) std::ranges::fill(result, 0);
  auto& [out, d_x, d_weights, d_gate_up, d_down, d_first_bias, d_second_bias] = results;

  for (std::size_t pair = 0; pair < ids.size(); ++pair) {
    if (ids[pair] < 0 || ids[pair] >= static_cast<double>(count)) continue;
    const auto expert = static_cast<std::size_t>(ids[pair]);
    const std::size_t token = pair / choices * columns;
    for (std::size_t h = 0; h < columns; ++h) {
      out[token + h] += weights[pair] * second_bias[expert * columns + h];
      d_weights[pair] += dy[token + h] * second_bias[expert * columns + h];
      d_second_bias[expert * columns + h] += weights[pair] * dy[token + h];
    }
    for (std::size_t i = 0; i < width; ++i) {
      const std::array sides = inputs.experts.interleaved ? std::array{2 * i, 2 * i + 1} : std::array{i, width + i};
      const auto entry = [&](std::size_t h, std::size_t side) {
        return (expert * columns + h) * 2 * width + sides.at(side);
      };
      std::array<double, 2> z{};
      for (std::size_t side = 0; side < 2; ++side) {
        z.at(side) = first_bias[expert * 2 * width + sides.at(side)];
        for (std::size_t h = 0; h < columns; ++h) z.at(side) += x[token + h] * gate_up[entry(h, side)];
        // As the layer keeps it; or one near a clamp's edge could fall on its other side.
        z.at(side) = rounded(inputs.x.view().dtype, z.at(side));
      }
      const auto at = [&](double dg, double du) { return gated(inputs.experts, z[0] + dg, z[1] + du); };
      const double hidden = at(0, 0);
      double d_hidden = 0;
      for (std::size_t h = 0, first = (expert * width + i) * columns; h < columns; ++h) {
        out[token + h] += weights[pair] * hidden * down[first + h];
        d_hidden += dy[token + h] * down[first + h];
        d_down[first + h] += weights[pair] * hidden * dy[token + h];
      }
      d_weights[pair] += d_hidden * hidden;
      constexpr double kStep = 1e-9;
      const std::array slopes{at(kStep, 0) - at(-kStep, 0), at(0, kStep) - at(0, -kStep)};
      for (std::size_t side = 0; side < 2; ++side) {
        const double dz = weights[pair] * d_hidden * slopes.at(side) / (2 * kStep);
        d_first_bias[expert * 2 * width + sides.at(side)] += dz;
        for (std::size_t h = 0; h < columns; ++h) {
          d_x[token + h] += dz * gate_up[entry(h, side)];
          d_gate_up[entry(h, side)] += dz * x[token + h];
        }
      }
    }
  }
  return results;
}

void fill_with_few_bits(Tensor& tensor, double size, std::mt19937& random) {
  tensor.for_each([&](Index at) { tensor.set(at, (static_cast<double>(random() % 17) - 8) / 8 * size); });
}

testing::AssertionResult is_near(const Tensor& result, std::span<const double> values, double tolerance) {
  if (!result.padding_intact()) return testing::AssertionFailure() << "memory beside it was written";
  std::vector<double> typicals;
  const std::size_t size = values.size() / static_cast<std::size_t>(result.extents().batch);
  for (std::size_t first = 0; first < values.size(); first += size)
    typicals.push_back(root_mean_square(values.subspan(first, size)));
  testing::AssertionResult verdict = testing::AssertionSuccess();
  result.for_each([&, next = values.begin()](Index at) mutable {
    const double value = *next++;
    const double typical = typicals.at(static_cast<std::size_t>(at.batch));
    const double found = result.get(at);
    if (std::abs(found - value) <= tolerance * std::max(typical, std::abs(value))) return;
    verdict = testing::AssertionFailure() << at.batch << ',' << at.row << ',' << at.column << " is " << found
                                          << ", not " << value << "; typical is " << typical;
  });
  return verdict;
}

}  // namespace raddle::test
