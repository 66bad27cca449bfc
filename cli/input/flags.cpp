#include "cli/input/flags.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cli/input/groups.hpp"
#include "cli/input/problem_sizes.hpp"
#include "cli/input/text.hpp"
#include "src/joined.hpp"
#include "src/plan/names.hpp"
#include "src/plan/validate_groups.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::int64_t kDefaultExtent = 1024;

template <class Enum>
Enum parse_enum(std::string_view flag, std::string_view text, Enum fallback) {
  if (text.empty()) return fallback;
  if (const auto value = parse_name<Enum>(lower_case(trim(text)))) return *value;
  throw UsageError("{} is {}, but must be one of {}", flag, quoted_text(text), detail::joined(names<Enum>(), ", "));
}

/// A tensor flag, with what it leaves open absent.
struct TensorFlag {
  std::optional<DType> type;
  std::optional<Order> order;
  bool tf32 = false;

  [[nodiscard]] Tensor or_else(Tensor fallback) const {
    return {type.value_or(fallback.type), order.value_or(fallback.order)};
  }
};

TensorFlag parse_type(std::string_view flag, std::string_view text) {
  std::string name = lower_case(trim(text));
  if (name.empty() || name == "*") return {};
  if (name == "tf32") return {DType::f32, std::nullopt, true};
  if (name == "s8" || name == "int8") name = "i8";
  if (name == "s32" || name == "int32") name = "i32";
  if (const auto type = parse_name<DType>(name)) return {type, std::nullopt, false};
  throw UsageError("{} has the type {}, but the types are f16, bf16, tf32, f32, s8 and s32", flag, quoted_text(text));
}

TensorFlag parse_tensor(std::string_view flag, std::string_view text) {
  const std::size_t colon = text.find(':');
  TensorFlag tensor = parse_type(flag, text.substr(0, colon));
  if (colon == std::string_view::npos) return tensor;
  const std::string_view order = trim(text.substr(colon + 1));
  tensor.order = to_order(order);
  if (!tensor.order && order != "*") {
    throw UsageError("{} has the order {}, but the orders are row (t) and column (col, n)", flag, quoted_text(order));
  }
  return tensor;
}

bool says_absent(std::string_view text) {
  const std::string type = lower_case(split(text, ':').front());
  return type == "void" || type == "none";
}

Workload with_inputs(const TensorFlag& a, const TensorFlag& b) {
  Workload workload;
  workload.a = a.or_else({b.type.value_or(DType::bf16), Order::row});
  workload.b = b.or_else({workload.a.type, Order::column});
  workload.d.type = workload.a.type == DType::i8 ? DType::i32 : workload.a.type;
  workload.tf32 = a.tf32 || b.tf32;
  return workload;
}

float parse_scalar(std::string_view flag, std::string_view text, double fallback) {
  const double value = parse_real(flag, text, fallback);
  if (std::abs(value) <= std::numeric_limits<float>::max()) return static_cast<float>(value);
  throw UsageError("{} is {}, but must fit in an f32", flag, quoted_text(text));
}

int parse_count(std::string_view flag, std::string_view text) {
  return static_cast<int>(parse_integer(flag, text, 0, 0));
}

/// Whether --operation is grouped_gemm. Refuses the size flags that do not go with it, or with each other.
bool parse_operation(const ProblemFlags& flags) {
  const std::string name = lower_case(trim(flags.operation));
  const bool grouped = name == "grouped_gemm" || name == "groupedgemm";
  if (!grouped && name != "gemm" && !flags.operation.empty()) {
    throw UsageError("--operation is {}, but must be gemm or grouped_gemm", quoted_text(flags.operation));
  }
  if (!grouped && (flags.lists_sizes() || !flags.num_groups.empty())) {
    throw UsageError("--problem-sizes, --problem-sizes-file and --num_groups need --operation=grouped_gemm");
  }
  if (grouped && !flags.batch_count.empty()) {
    throw UsageError("--batch_count is for --operation=gemm: grouped_gemm takes --num_groups");
  }
  const bool sweeps = !(flags.m + flags.n + flags.k + flags.num_groups).empty();
  if ((flags.lists_sizes() && sweeps) || (!flags.problem_sizes.empty() && !flags.problem_sizes_file.empty())) {
    throw UsageError("give the sizes in one way: --problem-sizes, --problem-sizes-file, or --m --n --k --num_groups");
  }
  return grouped;
}

std::vector<std::int64_t> parse_group_counts(std::string_view text) {
  std::vector<std::int64_t> counts = parse_extents("--num_groups", text, 1);
  for (const std::int64_t count : counts) {
    if (count < 1 || count > kMaxGroups) {
      throw UsageError("--num_groups has {}, but each value must be from 1 to {}", count, kMaxGroups);
    }
  }
  return counts;
}

}  // namespace

std::int64_t parse_integer(std::string_view flag, std::string_view text, std::int64_t least, std::int64_t fallback) {
  if (text.empty()) return fallback;
  const auto value = to_integer(trim(text));
  if (value && *value >= least && *value <= kMaxExtent) return *value;
  throw UsageError("{} is {}, but must be a whole number from {} to {}", flag, quoted_text(text), least, kMaxExtent);
}

double parse_real(std::string_view flag, std::string_view text, double fallback) {
  if (text.empty()) return fallback;
  const auto value = to_real(trim(text));
  if (value && std::isfinite(*value)) return *value;
  throw UsageError("{} is {}, but must be a finite number", flag, quoted_text(text));
}

bool parse_boolean(std::string_view flag, std::string_view text, bool fallback) {
  if (text.empty()) return fallback;
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  throw UsageError("{} is {}, but must be true or false", flag, quoted_text(text));
}

double parse_window(std::string_view text, double fallback_microseconds) {
  const double milliseconds = parse_real("--window-ms", text, fallback_microseconds / 1000);
  if (milliseconds >= 0.01 && milliseconds <= 60'000) return 1000 * milliseconds;
  throw UsageError("--window-ms is {}, but must be from 0.01 to 60000", quoted_text(text));
}

std::vector<std::int64_t> parse_extents(std::string_view flag, std::string_view text, std::int64_t fallback) {
  if (text.empty()) return {fallback};
  std::vector<std::int64_t> extents;
  for (const std::string_view item : split(text, ',')) {
    const std::vector<std::string_view> parts = split(item, ':');
    if (parts.size() > 3 || std::find(parts.begin(), parts.end(), "") != parts.end()) {
      throw UsageError("{} has the item {}, but each must be a number or first:last[:step]", flag, quoted_text(item));
    }
    const std::int64_t first = parse_integer(flag, parts[0], 0, 0);
    const std::int64_t last = parts.size() > 1 ? parse_integer(flag, parts[1], 0, 0) : first;
    const std::int64_t step = parts.size() > 2 ? parse_integer(fmt::format("{}'s step", flag), parts[2], 1, 1) : 1;
    if (last < first) throw UsageError("{} has the range {}, which ends before it starts", flag, quoted_text(item));
    if (extents.size() + static_cast<std::size_t>((last - first) / step) >= kMaxProblems) {
      throw UsageError("{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
    }
    for (std::int64_t extent = first; extent <= last; extent += step) extents.push_back(extent);
  }
  return extents;
}

std::optional<Order> to_order(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "row" || word == "t") return Order::row;
  if (word == "column" || word == "col" || word == "n") return Order::column;
  return std::nullopt;
}

Workload parse_types(const ProblemFlags& flags) {
  const TensorFlag a = parse_tensor("--A", flags.a);
  const TensorFlag b = parse_tensor("--B", flags.b);
  if (a.type && b.type && a.tf32 != b.tf32) {
    throw UsageError("--A is {} and --B is {}, but both or neither must be tf32", quoted_text(flags.a),
                     quoted_text(flags.b));
  }
  Workload workload = with_inputs(a, b);
  workload.d = parse_tensor("--D", flags.d).or_else(workload.d);
  workload.alpha = parse_scalar("--alpha", flags.alpha, 1);
  workload.beta = parse_scalar("--beta", flags.beta, 0);
  if (!says_absent(flags.c)) {
    const Tensor c = parse_tensor("--C", flags.c).or_else(workload.d);
    if (workload.beta != 0) workload.c = c;
  } else if (workload.beta != 0) {
    throw UsageError("--beta is {}, but must be 0 when --C is {}", workload.beta, quoted_text(flags.c));
  }
  if (!flags.bias.empty() && !says_absent(flags.bias)) {
    workload.bias = parse_tensor("--bias", flags.bias).or_else({workload.d.type, Order::row});
  }
  workload.activation = parse_enum("--activation", flags.activation, Activation::none);
  return workload;
}

Workload parse_dtype(std::string_view text) { return with_inputs(parse_type("--dtype", text), {}); }

Sweep::Sweep(const ProblemFlags& flags)
    : grouped_(parse_operation(flags)),
      types_(parse_types(flags)),
      extents_{parse_extents("--m", flags.m, kDefaultExtent), parse_extents("--n", flags.n, kDefaultExtent),
               parse_extents("--k", flags.k, kDefaultExtent),
               grouped_ ? parse_group_counts(flags.num_groups) : parse_extents("--batch_count", flags.batch_count, 1)} {
  if (flags.lists_sizes()) {
    const std::vector<Shape> groups = flags.problem_sizes.empty() ? read_problem_sizes(flags.problem_sizes_file)
                                                                  : parse_problem_sizes(flags.problem_sizes);
    types_ = with_groups(types_, form_for(groups), groups);
    check_size(types_);
    return;
  }
  for (const auto& values : extents_) {
    size_ *= values.size();
    if (size_ > kMaxProblems) {
      throw UsageError("--m, --n, --k and {} have {}, {}, {} and {} values, but a sweep may have at most {} problems",
                       grouped_ ? "--num_groups" : "--batch_count", extents_[0].size(), extents_[1].size(),
                       extents_[2].size(), extents_[3].size(), kMaxProblems);
    }
  }
  for (std::size_t index = 0; index < size_; ++index) check_size(as_batch(index));
}

Workload Sweep::operator[](std::size_t index) const {
  if (types_.grouped()) return types_;
  Workload workload = as_batch(index);
  if (!grouped_) return workload;
  const Shape shape{workload.m, workload.n, workload.k};
  return with_groups(workload, Form::rows, std::vector(static_cast<std::size_t>(workload.batch), shape));
}

Workload Sweep::as_batch(std::size_t index) const {
  const auto next = [&index](const std::vector<std::int64_t>& values) {
    const std::int64_t value = values[index % values.size()];
    index /= values.size();
    return value;
  };
  Workload workload = types_;
  workload.m = next(extents_[0]);
  workload.n = next(extents_[1]);
  workload.k = next(extents_[2]);
  workload.batch = next(extents_[3]);
  return workload;
}

std::vector<std::string> parse_patterns(std::string_view flag, std::string_view text) {
  std::vector<std::string> patterns;
  for (const std::string_view pattern : split(text, ',')) {
    if (!pattern.empty()) patterns.emplace_back(pattern);
  }
  if (patterns.empty() && !text.empty()) throw UsageError("{} is {}, which holds no pattern", flag, quoted_text(text));
  return patterns;
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
  return patterns.empty() || std::any_of(patterns.begin(), patterns.end(),
                                         [name](const std::string& pattern) { return matches(pattern, name); });
}

Choice parse_choice(const ChoiceFlags& flags) {
  Choice choice;
  choice.kernels = parse_patterns("--kernels", flags.kernels);
  choice.options.sm_limit = parse_count("--sm_limit", flags.sm_limit);
  choice.options.batch_invariant = parse_boolean("--batch_invariant", flags.batch_invariant, false);

  Schedule& schedule = choice.options.schedule;
  schedule.split = parse_enum("--split_k_mode", flags.split_k_mode, Split::automatic);
  schedule.slices = parse_count("--split_k_slices", flags.split_k_slices);
  schedule.raster_group = parse_count("--swizzle_size", flags.swizzle_size);
  // cutlass_profiler's ways to say "automatic" and "no split".
  if (lower_case(flags.raster_order) != "heuristic") {
    schedule.raster = parse_enum("--raster_order", flags.raster_order, Raster::automatic);
  }
  if (schedule.slices == 1 && (schedule.split == Split::serial || schedule.split == Split::parallel)) {
    schedule.split = Split::none;
  }
  return choice;
}

int parse_arch(std::string_view text) {
  if (text.empty()) return 0;
  const std::string word = lower_case(trim(text));
  for (const int arch : {80, 86, 89, 90}) {
    const std::string number = std::to_string(arch);
    if (word == number || word == "sm_" + number || word == "sm" + number) return arch;
  }
  if (word == "sm_90a") return 90;
  throw UsageError("--arch is {}, but must be sm_80, sm_86, sm_89 or sm_90", quoted_text(text));
}

}  // namespace raddle::detail::cli
