// cutlass_profiler's --dist and --seed.
#include "cli/input/problem.hpp"

namespace raddle::detail::cli {

Data parse_data(const Flags& flags) {
  using Kind = Distribution::Kind;
  Data data{.seed = flags.integer("--seed")};
  if (!flags.has("--dist")) return data;
  const std::string text = flags.word("--dist");
  const Words items = split(text, ',');
  flags.require(has_word("uniform gaussian sequential identity", items[0]), "--dist",
                "must start with uniform, gaussian, sequential or identity");
  std::map<std::string, std::string_view> given;
  for (const std::string_view item : std::span(items).subspan(1)) {
    const Words pair = split(item == "integer" ? "scale:0" : item, ':');
    refuse_if(pair.size() != 2 || pair[1].empty() || !given.emplace(pair[0], pair[1]).second,
              "--dist has the item {}, but each must be key:value, with a key of its own", quoted_text(item));
  }
  Words known;
  const auto take = [&](const char* key, double fallback, double least = -kLargestReal, double most = kLargestReal) {
    const auto item = given.extract(lower_case(known.emplace_back(key)));
    const double value = item ? parse_real(fmt::format("--dist's {}", key), item.mapped()) : fallback;
    // Compared as it will be used, since `least` may be an earlier value.
    refuse_if(std::abs(value) > kLargestReal || static_cast<float>(value) < least || value > most,
              "--dist's {} is {:g}, but must be from {:g} to {:g}", key, value, least, most);
    return static_cast<float>(value);
  };

  Distribution& from = data.distribution = {Kind::identity};
  if (items[0] == "uniform") {
    const float least = take("min", -4);
    from = {Kind::uniform, least, take("max", 4, least) - least};
  } else if (items[0] == "gaussian") {
    from = {Kind::gaussian, take("mean", 0), take("stddev", 4, 0)};
    data.densities = {take("pnzA", 1, 0, 1), take("pnzB", 1, 0, 1), take("pnzC", 1, 0, 1)};
  } else if (items[0] == "sequential") {
    from = {Kind::sequential, take("start", 0), take("delta", 4)};
  }
  constexpr double kMostFractionalBits = 30;
  const float scale = take("scale", 0, -kMostFractionalBits, kMostFractionalBits);
  refuse_if(scale != std::floor(scale), "--dist's scale is {}, but must be a whole number", scale);
  from.grain = scale < 0 ? 0 : std::exp2(-scale);
  if (given.empty()) return data;
  throw UsageError("--dist has the key {}, but the keys of {} are {}", quoted_text(given.begin()->first), items[0],
                   joined(known, ", "));
}

}  // namespace raddle::detail::cli
