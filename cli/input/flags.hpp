// The flags that several commands share, as typed, and what they mean. An empty string is a flag that was not given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/input/filters.hpp"
#include "cli/input/workload.hpp"
#include "raddle/options.hpp"

namespace raddle::detail::cli {

inline constexpr std::size_t kMaxProblems = 1'000'000;
inline constexpr std::int64_t kDefaultExtent = 1024;

struct ProblemFlags {
  std::string m;
  std::string n;
  std::string k;
  std::string batch_count;
  std::string a;
  std::string b;
  std::string c;
  std::string d;
  std::string alpha;
  std::string beta;
  std::string bias;
  std::string activation;
  std::string operation;
  std::string num_groups;
  std::string problem_sizes;
  std::string problem_sizes_file;
  std::string gemm_kind;
  std::string dist;
  std::string seed;
  std::string recipe;
  std::string fast_accum;
  std::string output_scale;
  std::string amax;
  std::string block;
  std::string top_k;
  std::string group_size;
  std::string zero_points;

  /// Whether each group's sizes are written out, in place of --m, --n and --k.
  [[nodiscard]] bool lists_sizes() const { return !problem_sizes.empty() || !problem_sizes_file.empty(); }
  void drop_fp8() { recipe = fast_accum = output_scale = amax = ""; }
};

/// What narrows the planner's choice.
struct ChoiceFlags {
  std::string kernels;
  std::string split_k_mode;
  std::string split_k_slices;
  std::string raster_order;
  std::string swizzle_size;
  std::string sm_limit;
  std::string batch_invariant;
  std::string kernels_file;
  std::string ignore_kernels;
  FilterFlags filters;
  std::string testlist_file{};
};

struct DeviceFlags {
  std::string device;
  std::string arch;
};

struct SuiteFlags {
  std::string path;
  std::string classes;
  std::string names;
  std::string dtype;
};

// Each of these throws UsageError, which names `flag`. `fallback` is the value of a flag that was not given.
std::int64_t parse_integer(std::string_view flag, std::string_view text, std::int64_t least, std::int64_t fallback);
double parse_real(std::string_view flag, std::string_view text, double fallback);
bool parse_boolean(std::string_view flag, std::string_view text, bool fallback);

/// --window-ms, in microseconds.
double parse_window(std::string_view text, double fallback_microseconds);

/// Extents, inclusive ranges (first:last[:step]) and random draws (rand:min:max:count[:multiple]), separated by commas.
std::vector<std::int64_t> parse_extents(std::string_view flag, std::string_view text, std::int64_t fallback);

/// row, t, column, col or n, in any letter case.
std::optional<Order> to_order(std::string_view text);

/// true, 1, false or 0, likewise.
std::optional<bool> to_boolean(std::string_view text);

/// The types, the epilogue and the data, without the sizes.
Workload parse_types(const ProblemFlags& flags);

/// Likewise for --dtype, the type of both inputs. Of `flags`, only those for fp8 count.
Workload parse_dtype(std::string_view text, const ProblemFlags& flags = {});

/// One flag such as --A. What it leaves open is as in `fallback`.
Tensor parse_tensor_or(std::string_view flag, std::string_view text, Tensor fallback);

/// The name that we use for a type that has several, in lower case.
std::string plain_type_name(std::string_view text);

/// The patterns of a flag such as --kernels; none if it was not given.
std::vector<std::string> parse_patterns(std::string_view flag, std::string_view text);

/// True also if there are no patterns.
bool matches_any(const std::vector<std::string>& patterns, std::string_view name);

struct Choice {
  Options options;  // with no kernel
  std::vector<std::string> kernels;
  std::vector<std::string> ignored{};
  std::vector<Filter> filters{};

  [[nodiscard]] bool selects_kernels() const { return !kernels.empty() || !ignored.empty() || !filters.empty(); }
  /// Whether it asks for anything that the cpu back end lacks.
  [[nodiscard]] bool narrows() const { return selects_kernels() || options.schedule != Schedule{}; }
};

/// Those of --kernels and --kernels-file.
std::vector<std::string> kernel_patterns(const ChoiceFlags& flags);
Schedule parse_schedule(const ChoiceFlags& flags);
Choice parse_choice(const ChoiceFlags& flags);

/// 90 for "sm_90", and 0 if the flag was not given.
int parse_arch(std::string_view text);

}  // namespace raddle::detail::cli
