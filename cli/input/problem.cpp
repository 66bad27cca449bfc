#include "cli/input/problem.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kOneWay =
    "give the sizes in one way: --problem-sizes, --problem-sizes-file, or --m --n --k --num_groups";
constexpr const Operation* kOperations[] = {&kGemm,   &kGroupedGemm, &kTranspose, &kQuantize,
                                            &kLinear, &kExperts,     &kMlp,       &kLoss};

/// A tensor flag, with what it leaves open absent.
struct TensorFlag {
  std::optional<DType> type;
  std::optional<Order> order;
  bool tf32 = false;

  [[nodiscard]] Tensor or_else(Tensor fallback) const {
    return {type.value_or(fallback.type), order.value_or(fallback.order)};
  }
};

/// With `is_packed`, only the order is read.
TensorFlag parse_tensor(const Flags& flags, FlagName name, bool is_packed = false) {
  if (!flags.has(name)) return {};
  const std::string text = flags[name];
  const std::string_view flag = name.flag->name;
  const std::size_t colon = flag == "--dtype" ? std::string::npos : text.find(':');
  const std::string type = is_packed ? "" : plain_type_name(text.substr(0, colon));
  const std::string_view order = colon == std::string::npos ? "*" : trim(std::string_view(text).substr(colon + 1));
  const TensorFlag tensor{type == "tf32" ? DType::f32 : parse_name<DType>(type), to_order(order), type == "tf32"};
  refuse_if(
      tensor.type == DType::i64 || (!tensor.type && !type.empty() && type != "*"),
      "{} has the type {}, but the types are f16, bf16, tf32, f32, f64, e4m3, e5m2, s8 and s32{}", flag,
      quoted_text(text.substr(0, colon)),
      flag == "--B" || to_format(type) ? ". --B, or a suite's column b, may be a packed weight: " + kFormatNames : "");
  refuse_if(!tensor.order && order != "*", "{} has the order {}, but the orders are row (t) and column (col, n)", flag,
            quoted_text(order));
  return tensor;
}

bool says_absent(const Flags& flags, FlagName name) { return has_word("void none", split(flags.word(name), ':')[0]); }

double parse_scalar(const Flags& flags, FlagName name, double fallback, DType inputs) {
  const double value = flags.real(name, fallback);
  flags.require(inputs == DType::f64 || std::abs(value) <= std::numeric_limits<float>::max(), name,
                "must fit in an f32");
  return value;
}

/// Sets B and its packing, and returns --B. `a` is --A's type, if that is settled: int8 is a format only beside a
/// float.
TensorFlag parse_weight(Workload& workload, const Flags& flags, std::optional<DType> a) {
  const std::optional<WeightFormat> format = to_format(split(flags["--B"], ':')[0]);
  const bool is_packed = format && (format != WeightFormat::int8 || (a && is_float(*a)));
  const bool has_zeros = flags.boolean("--zero_points");
  refuse_if(!is_packed && (has_zeros || flags.has("--group_size")),
            "{} is for a packed weight: a --B that is one of {}, beside an --A of f16, bf16 or f32",
            has_zeros ? "--zero_points" : "--group_size", kFormatNames);
  const TensorFlag b = parse_tensor(flags, "--B", is_packed);
  workload.b = b.or_else({a.value_or(DType::bf16), Order::column});
  if (!is_packed) return b;
  flags.require(b.order != Order::row, "--B", "a packed weight is [N,K], so its order is column");
  flags.require(!has_zeros || WeightCoding{*format}.is_integer(), "--zero_points",
                "a packed weight has them only in int4 and int8");
  workload.packing = {*format, flags.integer("--group_size", 0, 1), has_zeros};
  return b;
}

std::optional<Recipe> parse_recipe(const Flags& flags, std::optional<Recipe> fallback) {
  if (!flags.has("--recipe")) return fallback;
  const std::optional<Recipe> recipe = parse_name<Recipe>(flags.word("--recipe"));
  flags.require(recipe || flags.word("--recipe") == "none", "--recipe",
                "must be one of none, " + joined(names<Recipe>(), ", "));
  return recipe;
}

Fp8Options parse_fp8(const Flags& flags, const Workload& gemm) {
  const bool fp8 = is_fp8(gemm.a.type);
  const Fp8Options options{
      parse_recipe(flags, fp8 ? std::optional(Recipe::tensor) : std::nullopt), flags.boolean("--fast_accum"),
      static_cast<float>(parse_scalar(flags, "--output_scale", 1, DType::f32)), flags.boolean("--amax")};
  const std::string rule = fmt::format("the inputs are {}, and only e4m3 and e5m2 take it", input_type_text(gemm));
  flags.require(fp8 || !options.recipe, "--recipe", rule);
  flags.require(fp8 || !options.fast_accum, "--fast_accum", rule);
  flags.require(fp8 || options.output_scale == 1, "--output_scale", rule);
  flags.require(fp8 || !options.amax, "--amax", rule);
  return options;
}

/// Refuses what raddle::linear cannot do.
void check_packed_gemm(const Flags& flags, const Workload& gemm) {
  flags.require(is_float(gemm.a.type) && !gemm.tf32, "--A", "a packed weight needs an A of f16, bf16 or f32");
  flags.require(gemm.alpha == 1, "--alpha", "a packed weight takes no alpha");
  flags.require(gemm.beta == 0, "--beta", "a packed weight takes no C");
  flags.require(!flags.has("--C") || says_absent(flags, "--C"), "--C", "a packed weight takes no C");
  flags.require(gemm.d.type == gemm.a.type, "--D", "a packed weight gives a D of A's type");
  flags.require(!gemm.bias || (gemm.bias->order == Order::row && is_float(gemm.bias->type)), "--bias",
                "a packed weight takes only a row of f16, bf16 or f32");
  flags.require(gemm.activation == Activation::none, "--activation", "a packed weight takes no activation");
  flags.require(!flags.has("--dist"), "--dist", "a packed weight has random codes, beside a standard normal A");
  flags.require(gemm.operation == &kGemm, "--operation", "a packed weight has groups only in moe_experts");
  flags.require(flags.integer("--batch_count", 1) == 1, "--batch_count", "a packed weight takes no batch");
}

void parse_gemm(Workload& gemm, const Flags& flags, FlagName a_flag) {
  flags.require(!flags.has("--gemm_kind") ||
                    has_word(gemm.operation == &kGemm ? "universal gemm" : "grouped", flags.word("--gemm_kind")),
                "--gemm_kind", "must be universal for gemm, and grouped for grouped_gemm");
  const TensorFlag a = parse_tensor(flags, a_flag);
  const TensorFlag b = parse_weight(gemm, flags, a.type);
  refuse_if(a.type && b.type && a.tf32 != b.tf32, "--A is {} and --B is {}, but both or neither must be tf32",
            quoted_text(flags["--A"]), quoted_text(flags["--B"]));
  gemm.a = a.or_else({gemm.b.type, Order::row});
  gemm.tf32 = a.tf32 || b.tf32;
  gemm.d.type = gemm.a.type == DType::i8 ? DType::i32 : is_fp8(gemm.a.type) ? DType::bf16 : gemm.a.type;
  const bool has_c = !says_absent(flags, "--C");
  const TensorFlag c = has_c ? parse_tensor(flags, "--C") : TensorFlag{};
  gemm.d = (flags.has("--D") ? parse_tensor(flags, "--D") : c).or_else(gemm.d);
  gemm.alpha = parse_scalar(flags, "--alpha", 1, gemm.a.type);
  gemm.beta = parse_scalar(flags, "--beta", 0, gemm.a.type);
  refuse_if(gemm.beta != 0 && !has_c, "--beta is {}, but must be 0 when --C is {}", gemm.beta,
            quoted_text(flags["--C"]));
  if (gemm.beta != 0) gemm.c = c.or_else(gemm.d);
  gemm.activation = flags.named("--activation", Activation::none);
}

void parse_move(Workload& move, const Flags& flags, FlagName a_flag) {
  move.a = move.d = parse_tensor(flags, a_flag).or_else({});
  if (move.operation == &kTranspose) return;
  move.d = parse_tensor(flags, "--D").or_else({DType::e4m3, move.a.order});
  flags.require(is_float(move.a.type), a_flag, "quantize reads f16, bf16 or f32");
  flags.require(is_fp8(move.d.type), "--D", "quantize writes e4m3 or e5m2");
  constexpr int kAll = Block::kAll;
  std::vector<std::string> known;
  for (const Block block : {Block{1, 128}, {128, 1}, {128, 128}, {1, kAll}, {kAll, 1}, {kAll, kAll}}) {
    move.block = block;
    if (known.emplace_back(block_text(block)) == flags.word("--block") || !flags.has("--block")) return;
  }
  flags.require(false, "--block", "must be one of " + joined(known, ", "));
}

void parse_layer(Workload& layer, const Flags& flags, FlagName a_flag) {
  const TensorFlag a = parse_tensor(flags, a_flag);
  layer.trains = flags.word("--operation") != layer.operation->name;
  layer.a = layer.d = a.or_else({});
  const TensorFlag b = parse_weight(layer, flags, layer.a.type);
  refuse_if(layer.a.order != Order::row || !is_float(layer.a.type) || a.tf32 || b.tf32,
            "--operation={} takes a row-major {} of f16, bf16 or f32, and no tf32", operation_text(layer),
            a_flag.flag->name);
  const bool fp8 = is_fp8(layer.b.type);
  const auto recipe = layer.fp8.recipe = parse_recipe(flags, fp8 ? std::optional(Recipe::block) : std::nullopt);
  if (layer.operation == &kExperts) {
    flags.require(!recipe || recipe == Recipe::block, "--recipe", "an experts layer takes none or block");
    flags.require(fp8 ? recipe.has_value() : layer.b.type == layer.a.type, "--B",
                  "it must have --A's type, be packed, or be fp8 under --recipe=block");
  } else {
    flags.require(!flags.has("--B") || layer.packing, "--B", "here it must be left out, or be one of " + kFormatNames);
    flags.require(recipe != Recipe::block_1d, "--recipe", "this layer takes none, tensor, row or block");
  }
  flags.require(!layer.packing || !recipe, "--recipe", "a packed weight takes no recipe");
}

/// `where` starts a message.
void add_shape(std::vector<Shape>& shapes, std::string_view text, std::string_view where) {
  std::vector<i64> sizes;
  for (const std::string lowered = lower_case(text); const std::string_view size : split(lowered, 'x')) {
    sizes.push_back(to_number(size).value_or(-1));
  }
  if (sizes.size() != 3 || std::ranges::min(sizes) < 0 || std::ranges::max(sizes) > kMaxExtent) {
    throw UsageError("{} is {}, but must be MxNxK, with whole numbers from 0 to {}", where, quoted_text(text),
                     kMaxExtent);
  }
  refuse_if(shapes.size() == kMaxGroups, "{} is too many: there may be at most {} groups", where, kMaxGroups);
  shapes.push_back({sizes[0], sizes[1], sizes[2]});
}

}  // namespace

const Operation& parse_operation(const Flags& flags) {
  std::string name = flags.has("--operation") ? flags.word("--operation") : "gemm";
  if (name == "groupedgemm") name = kGroupedGemm.name;
  const auto found = std::ranges::find_if(kOperations, [&](const Operation* each) {
    return name == each->name ||
           (each->kind == Operation::Kind::layer && name == fmt::format("{}_backward", each->name));
  });
  flags.require(found != std::end(kOperations), "--operation",
                "must be gemm, grouped_gemm, transpose or quantize; or linear, moe_experts, gated_mlp or "
                "linear_cross_entropy, each also with _backward");
  for (const auto& [flag, text] : flags.given) {
    if (flag->role == kSetting || (*found)->takes(flag->name)) continue;
    Words others;
    for (const Operation* other : kOperations) {
      if (other->takes(flag->name)) others.push_back(other->name);
    }
    flags.require(false, *flag,
                  fmt::format("--operation={} takes no such flag; it is for {}", name, joined(others, ", ")));
  }
  return **found;
}

Workload parse_types(const Flags& flags) {
  Workload workload{.data = parse_data(flags), .operation = &parse_operation(flags)};
  const auto parse = workload.is_gemm() ? parse_gemm : workload.is_move() ? parse_move : parse_layer;
  parse(workload, flags, flags.has("--dtype") ? FlagName("--dtype") : FlagName("--A"));
  if (flags.has("--bias") && !says_absent(flags, "--bias")) {
    workload.bias = parse_tensor(flags, "--bias").or_else({workload.d.type, Order::row});
  }
  if (workload.is_gemm() && workload.packing) check_packed_gemm(flags, workload);
  if (workload.is_gemm()) workload.fp8 = parse_fp8(flags, workload);
  return workload;
}

std::vector<Shape> parse_listed_groups(const Flags& flags) {
  refuse_if(flags.has("--problem-sizes") && flags.has("--problem-sizes-file"), "{}", kOneWay);
  std::vector<Shape> shapes;
  if (const std::string path = flags["--problem-sizes-file"]; !path.empty()) {
    const std::string text = decoded(read_small_file(path));
    for (std::size_t number = 1; const std::string_view line : split(text, '\n')) {
      if (!line.empty()) add_shape(shapes, line, fmt::format("{}: line {}", path, number));
      ++number;
    }
    refuse_if(shapes.empty(), "{} has no sizes, but must have one MxNxK a line", path);
  }
  const std::string text = flags["--problem-sizes"];
  for (std::string_view rest = trim(text); !rest.empty() || (shapes.empty() && !text.empty());) {
    const std::size_t close = rest.find(']');
    refuse_if(!rest.starts_with('[') || close == std::string_view::npos,
              "--problem-sizes has {}, but each group must be in brackets, as in [64x128x256][0x128x256]",
              quoted_text(rest));
    add_shape(shapes, rest.substr(1, close - 1), fmt::format("group {} of --problem-sizes", shapes.size() + 1));
    rest = trim(rest.substr(close + 1));
  }
  return shapes;
}

Workload parse_as_batch(const Flags& flags, const std::vector<Shape>& listed) {
  constexpr i64 kDefaultExtent = 1024;
  Workload workload = parse_types(flags);
  const bool experts = workload.operation == &kExperts;
  const bool lacks_experts = experts && (!flags.has("--num_groups") || !flags.has("--top_k"));
  refuse_if(workload.is_layer() && (!flags.has("--m") || !flags.has("--n") || !flags.has("--k") || lacks_experts),
            "--operation={} needs {}{}", operation_text(workload), flags.has("--m") ? "" : "--m (tokens), ",
            workload.operation->needs);
  workload.m = flags.integer("--m", kDefaultExtent);
  workload.n = flags.integer("--n", kDefaultExtent, workload.is_layer() && !experts ? 1 : 0);
  workload.k = workload.is_move() ? 0 : flags.integer("--k", kDefaultExtent);
  const i64 groups = flags.integer("--num_groups", std::max<i64>(std::ssize(listed), 1), 1, kMaxGroups);
  workload.batch = workload.operation == &kGroupedGemm ? groups : flags.integer("--batch_count", 1);
  workload.experts = experts ? groups : 1;
  workload.top_k = flags.integer("--top_k", 1, 1, groups);
  if (listed.empty()) check_size(workload);
  // A row of `profile` has the sizes that its groups share beside their list, so those may be given if they agree.
  const auto agrees = [&](FlagName name, Size size) {
    return !flags.has(name) || (all_share(listed, size) && flags.integer(name) == listed.front().*size);
  };
  refuse_if(!listed.empty() && !(groups == std::ssize(listed) && agrees("--m", &Shape::m) && agrees("--n", &Shape::n) &&
                                 agrees("--k", &Shape::k)),
            "{}", kOneWay);
  return workload;
}

Workload parse_workload(const Flags& flags, const std::vector<Shape>& listed) {
  Workload workload = parse_as_batch(flags, listed);
  if (!listed.empty()) return with_groups(workload, form_for(listed), listed);
  if (workload.operation != &kGroupedGemm) return workload;
  const Shape shape{workload.m, workload.n, workload.k};
  return with_groups(workload, Form::rows, std::vector(static_cast<std::size_t>(workload.batch), shape));
}

}  // namespace raddle::detail::cli
