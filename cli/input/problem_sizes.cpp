#include "cli/input/problem_sizes.hpp"

#include <algorithm>

#include "cli/input/csv.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// `where` starts a message.
void add_shape(std::vector<Shape>& shapes, std::string_view text, std::string_view where) {
  const std::string lowered = lower_case(text);
  std::vector<std::int64_t> sizes;
  for (const std::string_view size : split(lowered, 'x')) sizes.push_back(to_integer(size).value_or(-1));
  const auto [least, most] = std::minmax_element(sizes.begin(), sizes.end());
  if (sizes.size() != 3 || *least < 0 || *most > kMaxExtent) {
    throw UsageError("{} is {}, but must be MxNxK, with whole numbers from 0 to {}", where, quoted_text(text),
                     kMaxExtent);
  }
  if (shapes.size() == kMaxGroups)
    throw UsageError("{} is too many: there may be at most {} groups", where, kMaxGroups);
  shapes.push_back({sizes[0], sizes[1], sizes[2]});
}

}  // namespace

std::vector<Shape> parse_problem_sizes(std::string_view text) {
  std::vector<Shape> shapes;
  for (std::string_view rest = trim(text); shapes.empty() || !rest.empty();) {
    const std::size_t close = rest.find(']');
    if (!rest.starts_with('[') || close == std::string_view::npos) {
      throw UsageError("--problem-sizes has {}, but each group must be in brackets, as in [64x128x256][0x128x256]",
                       quoted_text(rest));
    }
    add_shape(shapes, rest.substr(1, close - 1), fmt::format("group {} of --problem-sizes", shapes.size() + 1));
    rest = trim(rest.substr(close + 1));
  }
  return shapes;
}

std::vector<Shape> read_problem_sizes(const std::string& path) {
  const std::string text = normalise_text(read_small_file(path));
  std::vector<Shape> shapes;
  std::size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (!line.empty()) add_shape(shapes, line, fmt::format("{}: line {}", path, number));
  }
  if (shapes.empty()) throw UsageError("{} has no sizes, but must have one MxNxK a line", path);
  return shapes;
}

}  // namespace raddle::detail::cli
