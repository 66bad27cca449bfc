#include "cli/input/cutlass_kernel.hpp"

#include "cli/input/problem.hpp"

namespace raddle::detail::cli {
namespace {

std::string_view without_stars(std::string_view pattern) {
  while (pattern.starts_with('*')) pattern.remove_prefix(1);
  while (pattern.ends_with('*')) pattern.remove_suffix(1);
  return pattern;
}

/// The parts of a name, between its underscores.
class Parts {
 public:
  explicit Parts(std::string_view name) : name_(name), parts_(split(name, '_')) {}

  [[nodiscard]] std::string_view peek() const { return done() ? "" : parts_[next_]; }
  [[nodiscard]] bool done() const { return next_ >= parts_.size(); }

  bool accept(std::string_view word) { return peek() == word && !take(true, word).empty(); }

  /// The next part, which `fits` says is right.
  std::string_view take(bool fits, std::string_view what) {
    if (fits && !peek().empty()) return parts_[next_++];
    throw UsageError(
        "--kernels has {}, but only the whole name of a CUTLASS 3 sm90 GEMM selects a kernel here: it has {} in place "
        "of {}",
        quoted_text(name_), peek().empty() ? "nothing" : quoted_text(peek()), what);
  }

  void expect(std::string_view word) { take(peek() == word, word); }

  /// One of these, which are separated by spaces.
  std::string_view take_one_of(std::string_view words, std::string_view what) {
    return take(has_word(words, peek()), fmt::format("{} ({})", what, words));
  }

  /// As 128x128x64, with this at its end.
  std::vector<i64> take_numbers(std::size_t count, std::string_view what, std::string_view end = "") {
    constexpr i64 kLargest = 4096;
    std::vector<i64> numbers = to_sizes(peek());
    const auto [least, most] = std::ranges::minmax(numbers);
    take(numbers.size() == count && least >= 0 && most <= kLargest && peek().ends_with(end), what);
    return numbers;
  }

 private:
  std::string_view name_;
  std::vector<std::string_view> parts_;
  std::size_t next_ = 0;
};

/// Sets the flag to this type and order. Returns whether any item of its list allowed them.
bool narrow_tensor(Flags& flags, FlagName name, std::string_view type, std::string_view order) {
  const std::string list = flags[name];
  flags.set(name, fmt::format("{}:{}", type, order));
  return std::ranges::any_of(split(list, ','), [&](std::string_view item) {
    const std::vector<std::string_view> asked = split(item, ':');
    const std::string named = plain_type_name(asked[0]);
    return (named.empty() || named == "*" || named == plain_type_name(type) || (named == "f32" && type == "tf32")) &&
           (asked.size() == 1 || asked[1] == "*" || to_order(asked[1]) == to_order(order));
  });
}

}  // namespace

bool is_cutlass_name(std::string_view pattern) { return without_stars(pattern).starts_with("cutlass"); }

std::optional<Flags> with_cutlass_kernel(Flags flags, std::string_view name) {
  Parts parts(without_stars(name));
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
  const std::vector<i64> tile = parts.take_numbers(3, "the tile, MxNxK");
  const std::vector<i64> cluster = parts.take_numbers(3, "the cluster, MxNx1", "x1");
  const i64 stages = parts.take_numbers(1, "the stages").front();
  const std::string_view orders = parts.take_one_of("tnn tnt ttn ttt nnn nnt ntn ntt", "the orders");
  parts.take(parts.peek().starts_with("align"), "the alignment");
  const bool stream_k = parts.accept("stream");
  if (stream_k) parts.expect("k");
  parts.expect("warpspecialized");
  const bool pingpong = parts.accept("pingpong");
  const int warps = !pingpong && parts.accept("cooperative") ? 8 : 4;  // with neither, one consumer has the whole tile
  const bool fast_accum = (a == "e4m3" || a == "e5m2") && parts.accept("fp8");
  if (fast_accum) parts.expect("fastaccum");
  if (parts.accept("epi")) parts.take_one_of("nosmem tma", "the epilogue");
  if (!parts.done()) parts.take(false, "the end");

  const std::string modes = flags["--fast_accum"];
  const auto agrees = [&](std::string_view mode) {
    return Flags{{"--fast_accum", mode}}.boolean("--fast_accum", fast_accum) == fast_accum;
  };
  if (!narrow_tensor(flags, "--A", a, orders.substr(0, 1)) || !narrow_tensor(flags, "--B", b, orders.substr(1, 1)) ||
      !narrow_tensor(flags, "--C", c, orders.substr(2)) || !narrow_tensor(flags, "--D", d, orders.substr(2)) ||
      std::ranges::count_if(split(modes, ','), agrees) == 0) {
    return std::nullopt;
  }
  flags.set("--fast_accum", Text(fast_accum).text);
  if (!flags.has("--recipe")) flags.set("--recipe", "none");  // CUTLASS's have no scales
  if (!flags.has("--split_k_mode") && (!flags.has("--split_k_slices") || flags["--split_k_slices"] == "1")) {
    flags.set("--split_k_mode", stream_k ? "stream_k" : "none");
  }
  flags.set("--kernels",
            fmt::format("{}_{}_{}x{}_s{}_w{}x1_ab_", pingpong ? "pingpong" : "cooperative", joined(tile, "x"),
                        cluster[0], cluster[1], stages == 0 ? "*" : Text(stages).text, warps));
  return flags;
}

}  // namespace raddle::detail::cli
