#include "cli/input/cutlass_kernel.hpp"

#include <algorithm>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {
namespace {

/// The parts of a name, between its underscores.
class Parts {
 public:
  explicit Parts(std::string_view name) : name_(name), parts_(split_exactly(name, '_')) {}

  [[nodiscard]] std::string_view peek() const { return next_ < parts_.size() ? parts_[next_] : ""; }

  bool accept(std::string_view word) {
    const bool found = peek() == word;
    if (found) ++next_;
    return found;
  }

  /// The next part, which `fits` says is right.
  std::string_view take(bool fits, std::string_view what) {
    if (!fits || peek().empty()) refuse(what);
    return parts_[next_++];
  }

  void expect(std::string_view word) { take(peek() == word, word); }

  /// As 128x128x64.
  std::vector<std::int64_t> take_numbers(std::size_t count, std::string_view what) {
    std::vector<std::int64_t> numbers;
    for (const std::string_view text : split_exactly(peek(), 'x')) numbers.push_back(to_integer(text).value_or(-1));
    const auto [least, most] = std::minmax_element(numbers.begin(), numbers.end());
    take(numbers.size() == count && *least >= 0 && *most <= kLargestNumber, what);
    return numbers;
  }

  /// One of these, which are separated by spaces.
  std::string_view take_one_of(std::string_view words, std::string_view what) {
    const std::vector<std::string_view> all = split(words, ' ');
    return take(std::find(all.begin(), all.end(), peek()) != all.end(), fmt::format("{} ({})", what, words));
  }

  void expect_end() const {
    if (next_ < parts_.size()) refuse("the end");
  }

  [[noreturn]] void refuse(std::string_view what) const {
    throw UsageError(
        "--kernels has {}, but only the whole name of a CUTLASS 3 sm90 GEMM selects a kernel here: it has {} in place "
        "of {}",
        quoted_text(name_), peek().empty() ? "nothing" : quoted_text(peek()), what);
  }

 private:
  static constexpr std::int64_t kLargestNumber = 4096;

  std::string_view name_;
  std::vector<std::string_view> parts_;
  std::size_t next_ = 0;
};

/// Whether any item of a tensor flag's list allows this "type:order".
bool allows(std::string_view list, std::string_view tensor) {
  const std::vector<std::string_view> wanted = split(tensor, ':');
  const std::vector<std::string_view> items = split(list, ',');
  return std::any_of(items.begin(), items.end(), [&](std::string_view item) {
    const std::vector<std::string_view> asked = split(item, ':');
    std::string type = plain_type_name(asked[0]);
    if (type == "f32" && wanted[0] == "tf32") type = "tf32";
    return (type.empty() || type == "*" || type == plain_type_name(wanted[0])) &&
           (asked.size() == 1 || asked[1] == "*" || to_order(asked[1]) == to_order(wanted[1]));
  });
}

}  // namespace

std::string CutlassKernel::pattern(std::string_view with_stages) const {
  return fmt::format("{}_s{}_w{}x1_ab_", shape, with_stages, warps);
}

std::optional<ProblemFlags> CutlassKernel::applied_to(ProblemFlags flags) const {
  if (!allows(flags.a, a) || !allows(flags.b, b) || !allows(flags.c, c) || !allows(flags.d, d)) return std::nullopt;
  const std::vector<std::string_view> modes = split(flags.fast_accum, ',');
  const auto agrees = [this](std::string_view mode) {
    return parse_boolean("--fast_accum", mode, fast_accum) == fast_accum;
  };
  if (std::count_if(modes.begin(), modes.end(), agrees) == 0) return std::nullopt;
  flags.fast_accum = fmt::format("{}", fast_accum);
  if (flags.recipe.empty()) flags.recipe = "none";  // CUTLASS's have no scales
  flags.a = a;
  flags.b = b;
  flags.c = c;
  flags.d = d;
  return flags;
}

std::optional<CutlassKernel> parse_cutlass_kernel(std::string_view pattern) {
  while (pattern.starts_with('*')) pattern.remove_prefix(1);
  while (pattern.ends_with('*')) pattern.remove_suffix(1);
  if (!pattern.starts_with("cutlass")) return std::nullopt;

  Parts parts(pattern);
  for (const char* word : {"cutlass3x", "sm90", "tensorop"}) parts.expect(word);
  parts.take(parts.peek().ends_with("gemm"), "gemm");  // the instruction's shape may come before it
  const auto take_input = [&parts](const char* what) {
    const std::string_view type = parts.take_one_of("f16 bf16 tf32 f32 e4m3 e5m2 s8", what);
    return type == "f32" ? "tf32" : type;  // as tensor cores read it
  };
  const std::string_view a = take_input("A's type");
  const std::string_view b = take_input("B's type");
  parts.take_one_of(a == "s8" ? "s32" : "f32", "the accumulator's type");
  const std::string_view c = parts.take_one_of("void f16 bf16 f32 e4m3 e5m2 s32", "C's type");
  const std::string_view d = parts.take_one_of("f16 bf16 f32 e4m3 e5m2 s32", "D's type");
  const std::vector<std::int64_t> tile = parts.take_numbers(3, "the tile, MxNxK");
  if (!parts.peek().ends_with("x1")) parts.refuse("the cluster, MxNx1");
  const std::vector<std::int64_t> cluster = parts.take_numbers(3, "the cluster, MxNx1");
  const std::int64_t stages = parts.take_numbers(1, "the stages").front();
  const std::string_view orders = parts.take_one_of("tnn tnt ttn ttt nnn nnt ntn ntt", "the orders");
  parts.take(parts.peek().starts_with("align"), "the alignment");

  CutlassKernel kernel;
  kernel.a = fmt::format("{}:{}", a, orders[0]);
  kernel.b = fmt::format("{}:{}", b, orders[1]);
  kernel.c = fmt::format("{}:{}", c, orders[2]);
  kernel.d = fmt::format("{}:{}", d, orders[2]);
  kernel.stages = static_cast<int>(stages);
  kernel.stream_k = parts.accept("stream");
  if (kernel.stream_k) parts.expect("k");
  parts.expect("warpspecialized");
  const bool pingpong = parts.accept("pingpong");
  // With neither word, one consumer has the tile to itself.
  kernel.warps = !pingpong && parts.accept("cooperative") ? 8 : 4;
  kernel.shape = fmt::format("{}_{}x{}x{}_{}x{}", pingpong ? "pingpong" : "cooperative", tile[0], tile[1], tile[2],
                             cluster[0], cluster[1]);
  kernel.fast_accum = (a == "e4m3" || a == "e5m2") && parts.accept("fp8");
  if (kernel.fast_accum) parts.expect("fastaccum");
  if (parts.accept("epi")) parts.take_one_of("nosmem tma", "the epilogue");
  parts.expect_end();
  return kernel;
}

}  // namespace raddle::detail::cli
