#include "cli/input/flags.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "cli/input/csv.hpp"
#include "cli/input/data.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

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
  const std::string name = plain_type_name(text);
  if (name.empty() || name == "*") return {};
  if (name == "tf32") return {DType::f32, std::nullopt, true};
  if (const auto type = parse_name<DType>(name); type && type != DType::i64) return {type, std::nullopt, false};
  const std::string formats = fmt::format(". --B, or a suite's column b, may be a packed weight: {}",
                                          detail::joined(names<WeightFormat>(), ", "));
  throw UsageError("{} has the type {}, but the types are f16, bf16, tf32, f32, f64, e4m3, e5m2, s8 and s32{}", flag,
                   quoted_text(text), flag == "--B" || to_format(name) ? formats : "");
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
  if (is_fp8(workload.a.type)) workload.d.type = DType::bf16;
  workload.tf32 = a.tf32 || b.tf32;
  return workload;
}

double parse_scalar(std::string_view flag, std::string_view text, double fallback, DType inputs) {
  const double value = parse_real(flag, text, fallback);
  if (inputs == DType::f64 || std::abs(value) <= std::numeric_limits<float>::max()) return value;
  throw UsageError("{} is {}, but must fit in an f32", flag, quoted_text(text));
}

std::optional<Recipe> parse_recipe(std::string_view text, bool fp8) {
  const std::string word = text.empty() ? (fp8 ? "tensor" : "none") : lower_case(trim(text));
  const std::optional<Recipe> recipe = parse_name<Recipe>(word);
  if (recipe || word == "none") return recipe;
  throw UsageError("--recipe is {}, but must be one of none, {}", quoted_text(text),
                   detail::joined(names<Recipe>(), ", "));
}

Fp8Options parse_fp8(const ProblemFlags& flags, const Workload& types) {
  const bool fp8 = is_fp8(types.a.type);
  const Fp8Options options{parse_recipe(flags.recipe, fp8), parse_boolean("--fast_accum", flags.fast_accum, false),
                           static_cast<float>(parse_scalar("--output_scale", flags.output_scale, 1, DType::f32)),
                           parse_boolean("--amax", flags.amax, false)};
  const auto refuse_if = [&](bool asked, const char* flag, const std::string& text) {
    if (!asked || fp8) return;
    throw UsageError("{} is {} and the inputs are {}, but only e4m3 and e5m2 take it", flag, quoted_text(text),
                     input_type_text(types));
  };
  refuse_if(options.recipe.has_value(), "--recipe", flags.recipe);
  refuse_if(options.fast_accum, "--fast_accum", flags.fast_accum);
  refuse_if(options.output_scale != 1, "--output_scale", flags.output_scale);
  refuse_if(options.amax, "--amax", flags.amax);
  return options;
}

/// Refuses what raddle::linear cannot do.
void check_packed_flags(const ProblemFlags& flags, const Workload& workload) {
  const auto refuse_if = [&](bool asked, const char* flag, const std::string& text, const char* rule) {
    refuse_beside_packed(flags, asked, flag, text, rule);
  };
  refuse_if(!is_float(workload.a.type) || workload.tf32, "--A", flags.a, "needs an A of f16, bf16 or f32");
  refuse_if(workload.alpha != 1, "--alpha", flags.alpha, "takes no alpha");
  refuse_if(workload.beta != 0, "--beta", flags.beta, "takes no C");
  refuse_if(!flags.c.empty() && !says_absent(flags.c), "--C", flags.c, "takes no C");
  refuse_if(workload.d.type != workload.a.type, "--D", flags.d, "gives a D of A's type");
  refuse_if(workload.bias && (workload.bias->order != Order::row || !is_float(workload.bias->type)), "--bias",
            flags.bias, "takes only a row of f16, bf16 or f32");
  refuse_if(workload.activation != Activation::none, "--activation", flags.activation, "takes no activation");
  refuse_if(!flags.dist.empty(), "--dist", flags.dist, "has random codes, beside a standard normal A");
}

/// cutlass_profiler's words and letters count too.
Raster parse_raster(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "heuristic" || word == "h") return Raster::automatic;
  if (word == "m") return Raster::along_m;
  return word == "n" ? Raster::along_n : parse_enum("--raster_order", text, Raster::automatic);
}

int parse_count(std::string_view flag, std::string_view text) {
  return static_cast<int>(parse_integer(flag, text, 0, 0));
}

void check_room(std::string_view flag, const std::vector<std::int64_t>& extents, std::int64_t more) {
  if (extents.size() + static_cast<std::size_t>(more) <= kMaxProblems) return;
  throw UsageError("{} has too many values: a sweep may have at most {} problems", flag, kMaxProblems);
}

/// first[:last[:step]]
void add_range(std::vector<std::int64_t>& extents, std::string_view flag, std::string_view item) {
  const std::vector<std::string_view> parts = split(item, ':');
  if (parts.size() > 3 || std::find(parts.begin(), parts.end(), "") != parts.end()) {
    throw UsageError("{} has the item {}, but each must be a number or first:last[:step]", flag, quoted_text(item));
  }
  const std::int64_t first = parse_integer(flag, parts[0], 0, 0);
  const std::int64_t last = parts.size() > 1 ? parse_integer(flag, parts[1], 0, 0) : first;
  const std::int64_t step = parts.size() > 2 ? parse_integer(fmt::format("{}'s step", flag), parts[2], 1, 1) : 1;
  if (last < first) throw UsageError("{} has the range {}, which ends before it starts", flag, quoted_text(item));
  check_room(flag, extents, (last - first) / step + 1);
  for (std::int64_t extent = first; extent <= last; extent += step) extents.push_back(extent);
}

/// rand:min:max:count[:multiple], or randlg2 for values whose logarithms are spread evenly.
void add_random(std::vector<std::int64_t>& extents, std::string_view flag, std::string_view item,
                std::mt19937_64& random) {
  const std::vector<std::string_view> parts = split(item, ':');
  const bool logarithmic = parts[0] == "randlg2";
  if ((!logarithmic && parts[0] != "rand") || parts.size() < 4 || parts.size() > 5 ||
      std::find(parts.begin(), parts.end(), "") != parts.end()) {
    throw UsageError("{} has the item {}, but a random one must be rand or randlg2, then :min:max:count[:multiple]",
                     flag, quoted_text(item));
  }
  const auto part = [&](std::size_t index, const char* name, std::int64_t least) {
    return parse_integer(fmt::format("{}'s {}", flag, name), index < parts.size() ? parts[index] : "", least, 1);
  };
  const std::int64_t count = part(3, "count", 1);
  const std::int64_t multiple = part(4, "multiple", 1);
  const std::int64_t first = ceil_div(part(1, "min", logarithmic ? 1 : 0), multiple);
  const std::int64_t last = part(2, "max", 0) / multiple;
  if (last < first) throw UsageError("{} has the range {}, which holds no value", flag, quoted_text(item));
  check_room(flag, extents, count);
  const auto low = static_cast<double>(first);
  const auto high = static_cast<double>(last + 1);
  for (std::int64_t done = 0; done < count; ++done) {
    const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
    const double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
    extents.push_back(std::clamp(static_cast<std::int64_t>(value), first, last) * multiple);
  }
}

std::vector<std::string> read_patterns(const std::string& path) {
  std::string text = normalise_text(read_small_file(path));
  std::replace(text.begin(), text.end(), '\n', ',');
  if (text.find_first_not_of(", \t") == std::string::npos) {
    throw UsageError("--kernels-file is {}, which holds no pattern", path);
  }
  return parse_patterns("--kernels-file", text);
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
  if (const std::optional<bool> value = to_boolean(text)) return *value;
  throw UsageError("{} is {}, but must be true or false", flag, quoted_text(text));
}

double parse_window(std::string_view text, double fallback_microseconds) {
  if (text.empty()) return fallback_microseconds;
  const double milliseconds = parse_real("--window-ms", text, 0);
  if (milliseconds >= 0.01 && milliseconds <= 60'000) return 1000 * milliseconds;
  throw UsageError("--window-ms is {}, but must be from 0.01 to 60000", quoted_text(text));
}

std::vector<std::int64_t> parse_extents(std::string_view flag, std::string_view text, std::int64_t fallback) {
  if (text.empty()) return {fallback};
  std::vector<std::int64_t> extents;
  // The same command draws the same values, and each flag has its own.
  std::seed_seq seed(flag.begin(), flag.end());
  std::mt19937_64 random(seed);
  for (const std::string_view item : split(text, ',')) {
    if (item.starts_with("rand")) {
      add_random(extents, flag, item, random);
    } else {
      add_range(extents, flag, item);
    }
  }
  return extents;
}

std::optional<Order> to_order(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "row" || word == "t") return Order::row;
  if (word == "column" || word == "col" || word == "n") return Order::column;
  return std::nullopt;
}

std::optional<bool> to_boolean(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  return std::nullopt;
}

Workload parse_types(const ProblemFlags& flags) {
  const TensorFlag a = parse_tensor("--A", flags.a);
  const std::optional<Packing> packing = parse_packing(flags, a.type);
  const TensorFlag b = packing ? TensorFlag{} : parse_tensor("--B", flags.b);
  if (a.type && b.type && a.tf32 != b.tf32) {
    throw UsageError("--A is {} and --B is {}, but both or neither must be tf32", quoted_text(flags.a),
                     quoted_text(flags.b));
  }
  Workload workload = with_inputs(a, b);
  if (!says_absent(flags.c) && flags.d.empty()) workload.d = parse_tensor("--C", flags.c).or_else(workload.d);
  workload.d = parse_tensor("--D", flags.d).or_else(workload.d);
  workload.alpha = parse_scalar("--alpha", flags.alpha, 1, workload.a.type);
  workload.beta = parse_scalar("--beta", flags.beta, 0, workload.a.type);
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
  workload.data = parse_data(flags.dist, flags.seed);
  workload.packing = packing;
  if (packing) check_packed_flags(flags, workload);
  workload.fp8 = parse_fp8(flags, workload);
  return workload;
}

Workload parse_dtype(std::string_view text, const ProblemFlags& flags) {
  Workload workload = with_inputs(parse_type("--dtype", text), {});
  workload.fp8 = parse_fp8(flags, workload);
  return workload;
}

Tensor parse_tensor_or(std::string_view flag, std::string_view text, Tensor fallback) {
  return parse_tensor(flag, text).or_else(fallback);
}

std::string plain_type_name(std::string_view text) {
  std::string name = lower_case(trim(text));
  if (name == "s8" || name == "int8") return "i8";
  if (name == "s32" || name == "int32") return "i32";
  return name == "fe4m3" || name == "fe5m2" ? name.substr(1) : name;
}

std::vector<std::string> parse_patterns(std::string_view flag, std::string_view text) {
  constexpr std::size_t kMaxPatterns = 100'000;
  std::vector<std::string> patterns;
  std::set<std::string_view> seen;
  for (const std::string_view pattern : split(text, ',')) {
    if (!pattern.empty() && seen.insert(pattern).second) patterns.emplace_back(pattern);
    if (patterns.size() > kMaxPatterns) throw UsageError("{} may have at most {} patterns", flag, kMaxPatterns);
  }
  if (patterns.empty() && !text.empty()) throw UsageError("{} is {}, which holds no pattern", flag, quoted_text(text));
  return patterns;
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
  return patterns.empty() || std::any_of(patterns.begin(), patterns.end(),
                                         [name](const std::string& pattern) { return matches(pattern, name); });
}

Schedule parse_schedule(const ChoiceFlags& flags) {
  Schedule schedule;
  schedule.split = parse_enum("--split_k_mode", flags.split_k_mode, Split::automatic);
  schedule.slices = parse_count("--split_k_slices", flags.split_k_slices);
  schedule.raster_group = parse_count("--swizzle_size", flags.swizzle_size);
  schedule.raster = parse_raster(flags.raster_order);
  // cutlass_profiler's way to say "no split".
  if (schedule.slices == 1 && (schedule.split == Split::serial || schedule.split == Split::parallel)) {
    schedule.split = Split::none;
  }
  return schedule;
}

std::vector<std::string> kernel_patterns(const ChoiceFlags& flags) {
  std::vector<std::string> patterns = parse_patterns("--kernels", flags.kernels);
  if (flags.kernels_file.empty()) return patterns;
  const std::set<std::string> given(patterns.begin(), patterns.end());
  for (std::string& pattern : read_patterns(flags.kernels_file)) {
    if (!given.contains(pattern)) patterns.push_back(std::move(pattern));
  }
  return patterns;
}

Choice parse_choice(const ChoiceFlags& flags) {
  return {.options = {.sm_limit = parse_count("--sm_limit", flags.sm_limit),
                      .batch_invariant = parse_boolean("--batch_invariant", flags.batch_invariant, false),
                      .schedule = parse_schedule(flags)},
          .kernels = kernel_patterns(flags),
          .ignored = parse_patterns("--ignore-kernels", flags.ignore_kernels),
          .filters = parse_filters(flags.filters)};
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
