// The names of CUTLASS 3's sm90 GEMM kernels, and what they ask for here.
#include <regex>

#include "cli/input/sweep.hpp"

namespace raddle::detail::cli {
namespace {

/// Sets the flag to this type and order. Returns whether any item of its list allowed them.
bool narrow_tensor(Flags& flags, FlagName name, std::string_view type, const std::string& order) {
  const std::string list = flags[name];
  flags.set(name, fmt::format("{}:{}", type, order));
  return std::ranges::any_of(split(list, ','), [&](std::string_view item) {
    const Words asked = split(item, ':');
    const std::string named = plain_type_name(asked[0]);
    return (named.empty() || named == "*" || named == plain_type_name(type) || (named == "f32" && type == "tf32")) &&
           (asked.size() == 1 || asked[1] == "*" || to_order(asked[1]) == to_order(order));
  });
}

}  // namespace

std::optional<Flags> with_cutlass_kernel(Flags flags, std::string_view name) {
  constexpr std::size_t kLongestName = 256;
  static const std::regex kName(
      "cutlass3x_sm90_tensorop_[a-z0-9]*gemm_(f16|bf16|tf32|f32|e4m3|e5m2|s8)_(f16|bf16|tf32|f32|e4m3|e5m2|s8)_([a-z0-"
      "9]+)_"
      "(void|f16|bf16|f32|e4m3|e5m2|s32)_(f16|bf16|f32|e4m3|e5m2|s32)_(\\d+x\\d+x\\d+)_(\\d+x\\d+)x1_(\\d+)_"
      "([tn])([tn])([tn])_align\\d*(_stream_k)?_warpspecialized(_pingpong|_cooperative)?(_fp8_fastaccum)?"
      "(_epi_nosmem|_epi_tma)?");
  enum {
    kA = 1,
    kB,
    kAccumulator,
    kC,
    kD,
    kTile,
    kCluster,
    kStages,
    kOrders,
    kStreamK = kOrders + 3,
    kSchedule,
    kFast
  };
  const std::string text(name.substr(0, kLongestName));
  std::smatch part;
  refuse_if(!std::regex_match(text, part, kName),
            "--kernels has {}, but only the whole name of a CUTLASS 3 sm90 GEMM selects a kernel here: "
            "cutlass3x_sm90_tensorop_gemm_A_B_ACCUMULATOR_C_D_MxNxK_MxNx1_STAGES_ORDERS_alignN[_stream_k]"
            "_warpspecialized[_pingpong|_cooperative][_fp8_fastaccum][_epi_tma|_epi_nosmem]",
            quoted_text(name));
  refuse_if(part[kAccumulator] != (part[kA] == "s8" ? "s32" : "f32"),
            "--kernels has {}, but the accumulator's type must be f32, or s32 for s8", quoted_text(name));

  const auto input = [&](std::size_t index) { return part[index] == "f32" ? "tf32" : part.str(index); };
  const bool fast = part[kFast].matched;
  const auto agrees = [&](auto mode) { return Flags{{"--fast_accum", mode}}.boolean("--fast_accum", fast) == fast; };
  if (!narrow_tensor(flags, "--A", input(kA), part[kOrders]) ||
      !narrow_tensor(flags, "--B", input(kB), part[kOrders + 1]) ||
      !narrow_tensor(flags, "--C", part.str(kC), part[kOrders + 2]) ||
      !narrow_tensor(flags, "--D", part.str(kD), part[kOrders + 2]) ||
      std::ranges::none_of(split(flags["--fast_accum"], ','), agrees)) {
    return std::nullopt;
  }
  flags.set("--fast_accum", Text(fast).text);
  if (!flags.has("--recipe")) flags.set("--recipe", "none");  // CUTLASS's have no scales
  if (!flags.has("--split_k_mode") && (!flags.has("--split_k_slices") || flags["--split_k_slices"] == "1")) {
    flags.set("--split_k_mode", part[kStreamK].matched ? "stream_k" : "none");
  }
  // With neither schedule, one consumer has the whole tile.
  flags.set("--kernels",
            fmt::format("{}_{}_{}_s{}_w{}x1_ab_", part[kSchedule] == "_pingpong" ? "pingpong" : "cooperative",
                        part.str(kTile), part.str(kCluster), part[kStages] == "0" ? "*" : part.str(kStages),
                        part[kSchedule] == "_cooperative" ? 8 : 4));
  return flags;
}

}  // namespace raddle::detail::cli
