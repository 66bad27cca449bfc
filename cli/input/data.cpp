#include "cli/input/data.hpp"

#include <cmath>
#include <map>
#include <string>

#include "cli/input/flags.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

using Kind = Distribution::Kind;

constexpr double kMostFractionalBits = 30;

/// The key:value pairs after the kind.
class Parameters {
 public:
  explicit Parameters(const std::vector<std::string_view>& items) : kind_(items.front()) {
    for (std::size_t index = 1; index < items.size(); ++index) {
      std::vector<std::string_view> pair = split(items[index], ':');
      if (lower_case(items[index]) == "integer") pair = {"scale", "0"};
      if (pair.size() != 2 || pair[1].empty() || !given_.emplace(lower_case(pair[0]), pair[1]).second) {
        throw UsageError("--dist has the item {}, but each must be key:value, with a key of its own",
                         quoted_text(items[index]));
      }
    }
  }

  float take(const char* key, double fallback, double least = -kLargestReal, double most = kLargestReal) {
    known_.emplace_back(key);
    const auto given = given_.extract(lower_case(key));
    const double value = parse_real(fmt::format("--dist's {}", key), given ? given.mapped() : "", fallback);
    // Compared as it will be used, since `least` may be an earlier value.
    if (std::abs(value) <= kLargestReal && static_cast<float>(value) >= least && value <= most) {
      return static_cast<float>(value);
    }
    throw UsageError("--dist's {} is {:g}, but must be from {:g} to {:g}", key, value, least, most);
  }

  void refuse_the_rest() const {
    if (given_.empty()) return;
    throw UsageError("--dist has the key {}, but the keys of {} are {}", quoted_text(given_.begin()->first), kind_,
                     detail::joined(known_, ", "));
  }

 private:
  std::string_view kind_;
  std::map<std::string, std::string_view> given_;
  std::vector<std::string_view> known_;
};

}  // namespace

Data parse_data(std::string_view dist, std::string_view seed) {
  Data data{.seed = parse_integer("--seed", seed, 0, 0)};
  if (dist.empty()) return data;
  const std::vector<std::string_view> items = split(dist, ',');
  const std::string kind = lower_case(items.front());
  Parameters parameters(items);
  if (kind == "uniform") {
    const float least = parameters.take("min", -4);
    data.distribution = {Kind::uniform, least, parameters.take("max", 4, least) - least};
  } else if (kind == "gaussian") {
    data.distribution = {Kind::gaussian, parameters.take("mean", 0), parameters.take("stddev", 4, 0)};
    data.a_density = parameters.take("pnzA", 1, 0, 1);
    data.b_density = parameters.take("pnzB", 1, 0, 1);
    data.c_density = parameters.take("pnzC", 1, 0, 1);
  } else if (kind == "sequential") {
    data.distribution = {Kind::sequential, parameters.take("start", 0), parameters.take("delta", 4)};
  } else if (kind == "identity") {
    data.distribution = {Kind::identity};
  } else {
    throw UsageError("--dist is {}, but must start with uniform, gaussian, sequential or identity", quoted_text(dist));
  }
  const float scale = parameters.take("scale", 0, -kMostFractionalBits, kMostFractionalBits);
  if (scale != std::floor(scale)) throw UsageError("--dist's scale is {}, but must be a whole number", scale);
  data.distribution.grain = scale < 0 ? 0 : std::exp2(-scale);
  parameters.refuse_the_rest();
  return data;
}

}  // namespace raddle::detail::cli
