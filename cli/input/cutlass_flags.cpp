#include "cli/input/cutlass_flags.hpp"

#include <algorithm>

#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// A name that ends in "::" is followed by a letter, which ours then ends in.
struct Alias {
  std::string_view theirs;
  std::string_view ours;
  std::string_view end = "";
};

constexpr Alias kAliases[] = {
    {"problem-size::", ""},
    {"epilogue::", ""},
    {"threadblock-shape::", "cta_"},
    {"cluster-shape::", "cluster_"},
    {"cluster-shape-fallback::", "cluster_", "_fallback"},
    {"warp-count::", "warps_"},
    {"instruction-shape::", "inst_"},
    {"runtime-input-datatype::", "runtime_input_datatype_"},
    {"opcode-class", "op_class"},
    {"accumulator-type", "accum"},
    {"threadblock-stages", "stages"},
    {"minimum-compute-capability", "min_cc"},
    {"maximum-compute-capability", "max_cc"},
    {"use-pdl", "use_pdl"},
    {"enable-sm90-mixed-dtype-shuffle-test", "enable_sm90_mixed_dtype_shuffle_test"},
    {"operation_names", "kernels"},
    {"compute-capability", "arch"},
    {"sm-count", "sm_limit"},
};

/// Flags that change nothing here.
struct Fixed {
  std::string_view flags;   // separated by spaces
  std::string_view values;  // likewise: those that are true of raddle, if any
  const char* why;
};

constexpr Fixed kFixed[] = {
    {"runtime_input_datatype_a runtime_input_datatype_b", "invalid", "--A and --B give the types"},
    {"enable_sm90_mixed_dtype_shuffle_test", "false", "no kernel shuffles its operands"},
    {"scale_vec_size_m scale_vec_size_n scale_vec_size_k", "", "there is no blockwise_gemm operation"},
    {"providers", "cutlass raddle", "only raddle's kernels are profiled; `raddle bench` compares them with cuBLASLt"},
    {"library-algo-mode library-algos", "", "`raddle bench` compares with the fastest of cuBLASLt's picks"},
    {"error-on-no-match error-if-nothing-is-profiled", "true", "a run in which nothing matches always exits with 2"},
    {"verification-required", "true false", "every result is checked unless --verification-enabled=false"},
    {"verification-providers", "device host", "results are checked against raddle's own f64 reference"},
    {"epsilon nonzero-floor", "", "the tolerance follows from K, the types and the data"},
    {"save-workspace", "never", "operands are not saved; the same --dist and --seed make them again"},
    {"initialization-enabled", "true", "operands are always filled"},
    {"initialization-provider", "device", "operands are filled on the device that runs, except under --mode=trace"},
    {"workspace-count", "0", "calls rotate through enough operands to fill the L2 five times"},
    {"llc-capacity", "", "the L2's size comes from the GPU"},
    {"use-cuda-graphs", "true", "timed calls on a GPU are always replayed from graphs"},
    {"sleep-duration", "0", "the GPU is not left idle between kernels"},
    {"enable-kernel-performance-search enable-best-kernel-for-fixed-shape", "false",
     "`raddle tune` searches for the best kernel"},
    {"report-not-run", "true", "skipped rows are always written, with their reason"},
    {"sort-results-flops-per-byte sort-results-flops-per-sec", "false", "rows are written as they finish"},
};

bool has_word(std::string_view words, std::string_view word) {
  const std::vector<std::string_view> all = split(words, ' ');
  return !word.empty() && std::find(all.begin(), all.end(), word) != all.end();
}

const Fixed* find_fixed(std::string_view name) {
  for (const Fixed& fixed : kFixed) {
    if (has_word(fixed.flags, name)) return &fixed;
  }
  return nullptr;
}

void check_fixed(const Fixed& fixed, std::string_view name, std::string_view value) {
  if (fixed.values.empty())
    throw UsageError("--{} is cutlass_profiler's, and has no meaning here: {}", name, fixed.why);
  std::string words = lower_case(value);
  if (has_word(fixed.values, "true") || has_word(fixed.values, "false")) {
    if (words == "0" || words == "1") words = words == "1" ? "true" : "false";
  }
  for (const std::string_view word : split(words, ',')) {
    if (has_word(fixed.values, word)) continue;
    throw UsageError("--{} is {}, but here it must be {}: {}", name, quoted_text(value),
                     detail::joined(split(fixed.values, ' '), " or "), fixed.why);
  }
}

}  // namespace

std::string our_name(std::string_view name) {
  for (const Alias& alias : kAliases) {
    if (alias.theirs.ends_with("::") ? name.starts_with(alias.theirs) : name == alias.theirs) {
      return fmt::format("{}{}{}", alias.ours, name.substr(alias.theirs.size()), alias.end);
    }
  }
  return std::string(name);
}

bool is_fixed(std::string_view name) { return find_fixed(name) != nullptr; }

std::optional<std::string> translated_word(std::string_view word) {
  if (!word.starts_with("--")) return std::string(word);
  const std::size_t equals = std::min(word.find('='), word.size());
  const std::string_view given = word.substr(2, equals - 2);
  const std::string_view value = equals < word.size() ? word.substr(equals + 1) : "true";
  const std::string name = our_name(given);
  if (name.empty()) return std::string(word);
  if (name == "devices") {
    if (!to_integer(value))
      throw UsageError("--devices is {}, but here it must be one GPU's number", quoted_text(value));
    return fmt::format("--device=cuda:{}", value);
  }
  if (const Fixed* fixed = find_fixed(name)) {
    check_fixed(*fixed, given, value);
    return std::nullopt;
  }
  return fmt::format("--{}{}", name, equals < word.size() || name != "use_pdl" ? word.substr(equals) : "=true");
}

}  // namespace raddle::detail::cli
