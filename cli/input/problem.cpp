#include "cli/input/problem.hpp"

#include <limits>

namespace raddle::detail::cli {
namespace {

constexpr i64 kDefaultExtent = 1024;
constexpr const char* kOneWay =
    "give the sizes in one way: --problem-sizes, --problem-sizes-file, or --m --n --k --num_groups";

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
  const std::string text = flags[name];
  const std::string_view flag = name.flag->name;
  const std::size_t colon = flag == "--dtype" ? std::string::npos : text.find(':');
  const std::string type = is_packed ? "" : plain_type_name(text.substr(0, colon));
  TensorFlag tensor{type == "tf32" ? DType::f32 : parse_name<DType>(type), std::nullopt, type == "tf32"};
  if (tensor.type == DType::i64 || (!tensor.type && !type.empty() && type != "*")) {
    const std::string hint = ". --B, or a suite's column b, may be a packed weight: " + format_names();
    throw UsageError("{} has the type {}, but the types are f16, bf16, tf32, f32, f64, e4m3, e5m2, s8 and s32{}", flag,
                     quoted_text(text.substr(0, colon)), flag == "--B" || to_format(type) ? hint : "");
  }
  if (colon == std::string::npos) return tensor;
  const std::string_view order = trim(std::string_view(text).substr(colon + 1));
  tensor.order = to_order(order);
  if (tensor.order || order == "*") return tensor;
  throw UsageError("{} has the order {}, but the orders are row (t) and column (col, n)", flag, quoted_text(order));
}

bool says_absent(const Flags& flags, FlagName name) { return has_word("void none", split(flags.word(name), ':')[0]); }

double parse_scalar(const Flags& flags, FlagName name, double fallback, DType inputs) {
  const double value = flags.real(name, fallback);
  if (inputs != DType::f64 && std::abs(value) > std::numeric_limits<float>::max())
    flags.refuse(name, "must fit in an f32");
  return value;
}

void refuse_beside_packed(const Flags& flags, bool asked, FlagName name, std::string_view rule) {
  if (!asked) return;
  throw UsageError("{} is {} and --B is {}, but a packed weight {}", name.flag->name, quoted_text(flags[name]),
                   quoted_text(flags["--B"]), rule);
}

/// Nothing unless --B is a format. `a` is --A's type, if that is settled: int8 is a format only beside a float.
std::optional<Packing> parse_packing(const Flags& flags, std::optional<DType> a) {
  const std::optional<WeightFormat> format = to_format(split(flags["--B"], ':')[0]);
  const Packing packing{format.value_or(WeightFormat::int4), flags.integer("--group_size", 0, 1),
                        flags.boolean("--zero_points")};
  if (!format || (format == WeightFormat::int8 && !(a && is_float(*a)))) {
    if (packing.group_size == 0 && !packing.has_zeros) return std::nullopt;
    throw UsageError("{} is for a packed weight: a --B that is one of {}, beside an --A of f16, bf16 or f32",
                     packing.has_zeros ? "--zero_points" : "--group_size", format_names());
  }
  if (parse_tensor(flags, "--B", true).order == Order::row) {
    flags.refuse("--B", "a packed weight is [N,K], so its order is column");
  }
  refuse_beside_packed(flags, packing.has_zeros && !WeightCoding{*format}.is_integer(), "--zero_points",
                       "has them only in int4 and int8");
  return packing;
}

std::optional<Recipe> parse_recipe(const Flags& flags, std::optional<Recipe> fallback) {
  if (!flags.has("--recipe")) return fallback;
  const std::optional<Recipe> recipe = parse_name<Recipe>(flags.word("--recipe"));
  if (recipe || flags.word("--recipe") == "none") return recipe;
  flags.refuse("--recipe", "must be one of none, " + joined(names<Recipe>(), ", "));
}

Fp8Options parse_fp8(const Flags& flags, const Workload& types) {
  const bool fp8 = is_fp8(types.a.type);
  const Fp8Options options{
      parse_recipe(flags, fp8 ? std::optional(Recipe::tensor) : std::nullopt), flags.boolean("--fast_accum"),
      static_cast<float>(parse_scalar(flags, "--output_scale", 1, DType::f32)), flags.boolean("--amax")};
  const auto refuse_if = [&](bool asked, FlagName name) {
    if (!asked || fp8) return;
    throw UsageError("{} is {} and the inputs are {}, but only e4m3 and e5m2 take it", name.flag->name,
                     quoted_text(flags[name]), input_type_text(types));
  };
  refuse_if(options.recipe.has_value(), "--recipe");
  refuse_if(options.fast_accum, "--fast_accum");
  refuse_if(options.output_scale != 1, "--output_scale");
  refuse_if(options.amax, "--amax");
  return options;
}

/// Refuses what raddle::linear cannot do.
void check_packed_gemm(const Flags& flags, const Workload& gemm) {
  const auto refuse_if = [&](bool asked, FlagName name, const char* rule) {
    refuse_beside_packed(flags, asked, name, rule);
  };
  refuse_if(!is_float(gemm.a.type) || gemm.tf32, "--A", "needs an A of f16, bf16 or f32");
  refuse_if(gemm.alpha != 1, "--alpha", "takes no alpha");
  refuse_if(gemm.beta != 0, "--beta", "takes no C");
  refuse_if(flags.has("--C") && !says_absent(flags, "--C"), "--C", "takes no C");
  refuse_if(gemm.d.type != gemm.a.type, "--D", "gives a D of A's type");
  refuse_if(gemm.bias && (gemm.bias->order != Order::row || !is_float(gemm.bias->type)), "--bias",
            "takes only a row of f16, bf16 or f32");
  refuse_if(gemm.activation != Activation::none, "--activation", "takes no activation");
  refuse_if(flags.has("--dist"), "--dist", "has random codes, beside a standard normal A");
  refuse_if(gemm.operation == &kGroupedGemm, "--operation", "has groups only in moe_experts");
  refuse_if(flags.integer("--batch_count", 1) != 1, "--batch_count", "takes no batch");
}

void parse_bias(Workload& workload, const Flags& flags) {
  if (!flags.has("--bias") || says_absent(flags, "--bias")) return;
  workload.bias = parse_tensor(flags, "--bias").or_else({workload.d.type, Order::row});
}

void parse_gemm(Workload& gemm, const Flags& flags, FlagName a_flag) {
  const TensorFlag a = parse_tensor(flags, a_flag);
  gemm.packing = parse_packing(flags, a.type);
  const TensorFlag b = parse_tensor(flags, "--B", gemm.packing.has_value());
  if (a.type && b.type && a.tf32 != b.tf32) {
    throw UsageError("--A is {} and --B is {}, but both or neither must be tf32", quoted_text(flags["--A"]),
                     quoted_text(flags["--B"]));
  }
  gemm.a = a.or_else({b.type.value_or(DType::bf16), Order::row});
  gemm.b = b.or_else({gemm.a.type, Order::column});
  gemm.tf32 = a.tf32 || b.tf32;
  gemm.d.type = gemm.a.type == DType::i8 ? DType::i32 : is_fp8(gemm.a.type) ? DType::bf16 : gemm.a.type;
  const bool has_c = !says_absent(flags, "--C");
  const TensorFlag c = has_c ? parse_tensor(flags, "--C") : TensorFlag{};
  gemm.d = (flags.has("--D") ? parse_tensor(flags, "--D") : c).or_else(gemm.d);
  gemm.alpha = parse_scalar(flags, "--alpha", 1, gemm.a.type);
  gemm.beta = parse_scalar(flags, "--beta", 0, gemm.a.type);
  if (gemm.beta != 0) {
    if (!has_c) throw UsageError("--beta is {}, but must be 0 when --C is {}", gemm.beta, quoted_text(flags["--C"]));
    gemm.c = c.or_else(gemm.d);
  }
  parse_bias(gemm, flags);
  gemm.activation = flags.named("--activation", Activation::none);
  if (gemm.packing) check_packed_gemm(flags, gemm);
  gemm.fp8 = parse_fp8(flags, gemm);
}

void parse_move(Workload& move, const Flags& flags, FlagName a_flag) {
  move.a = move.d = parse_tensor(flags, a_flag).or_else({});
  if (move.operation == &kTranspose) return;
  move.d = parse_tensor(flags, "--D").or_else({DType::e4m3, move.a.order});
  if (!is_float(move.a.type)) flags.refuse(a_flag, "quantize reads f16, bf16 or f32");
  if (!is_fp8(move.d.type)) flags.refuse("--D", "quantize writes e4m3 or e5m2");
  constexpr int kAll = Block::kAll;
  std::vector<std::string> known;
  for (const Block block : {Block{1, 128}, {128, 1}, {128, 128}, {1, kAll}, {kAll, 1}, {kAll, kAll}}) {
    move.block = block;
    if (known.emplace_back(block_text(block)) == flags.word("--block") || !flags.has("--block")) return;
  }
  flags.refuse("--block", "must be one of " + joined(known, ", "));
}

void parse_layer(Workload& layer, const Flags& flags, FlagName a_flag) {
  const TensorFlag a = parse_tensor(flags, a_flag);
  layer.trains = flags.word("--operation") != layer.operation->name;
  layer.a = layer.d = a.or_else({});
  layer.packing = parse_packing(flags, layer.a.type);
  const TensorFlag b = parse_tensor(flags, "--B", layer.packing.has_value());
  layer.b = b.or_else({layer.a.type, Order::column});
  if (layer.a.order != Order::row || !is_float(layer.a.type) || a.tf32 || b.tf32) {
    throw UsageError("--operation={} takes a row-major {} of f16, bf16 or f32, and no tf32", operation_text(layer),
                     a_flag.flag->name);
  }
  parse_bias(layer, flags);
  const bool fp8 = is_fp8(layer.b.type);
  const auto recipe = layer.fp8.recipe = parse_recipe(flags, fp8 ? std::optional(Recipe::block) : std::nullopt);
  refuse_beside_packed(flags, layer.packing && recipe, "--recipe", "takes no recipe");
  if (layer.operation != &kExperts) {
    if (flags.has("--B") && !layer.packing)
      flags.refuse("--B", "here it must be left out, or be one of " + format_names());
    if (recipe == Recipe::block_1d) flags.refuse("--recipe", "this layer takes none, tensor, row or block");
  } else if (recipe && recipe != Recipe::block) {
    flags.refuse("--recipe", "an experts layer takes none or block");
  } else if (fp8 ? !recipe : layer.b.type != layer.a.type) {
    flags.refuse("--B", "it must have --A's type, be packed, or be fp8 under --recipe=block");
  }
}

void check_gemm_flags(const Flags& flags, bool grouped) {
  if (flags.has("--top_k")) throw UsageError("--top_k is for --operation=moe_experts");
  if (flags.has("--block")) throw UsageError("--block is for --operation=quantize: a GEMM takes --recipe");
  if (!grouped && (flags.has("--problem-sizes") || flags.has("--problem-sizes-file") || flags.has("--num_groups"))) {
    throw UsageError("--problem-sizes, --problem-sizes-file and --num_groups need --operation=grouped_gemm");
  }
  if (grouped && flags.has("--batch_count")) {
    throw UsageError("--batch_count is for --operation=gemm: grouped_gemm takes --num_groups");
  }
  if (flags.has("--gemm_kind") && !has_word(grouped ? "grouped" : "universal gemm", flags.word("--gemm_kind"))) {
    flags.refuse("--gemm_kind", "must be universal for gemm, and grouped for grouped_gemm");
  }
  if (flags.has("--problem-sizes") && flags.has("--problem-sizes-file")) throw UsageError("{}", kOneWay);
}

/// `where` starts a message.
void add_shape(std::vector<Shape>& shapes, std::string_view text, std::string_view where) {
  const std::vector<i64> sizes = to_sizes(text);
  if (sizes.size() != 3 || std::ranges::min(sizes) < 0 || std::ranges::max(sizes) > kMaxExtent) {
    throw UsageError("{} is {}, but must be MxNxK, with whole numbers from 0 to {}", where, quoted_text(text),
                     kMaxExtent);
  }
  if (shapes.size() == kMaxGroups)
    throw UsageError("{} is too many: there may be at most {} groups", where, kMaxGroups);
  shapes.push_back({sizes[0], sizes[1], sizes[2]});
}

/// A row of `profile` has the sizes that its groups share beside their list, so those may be given if they agree.
void check_agreement(const Flags& flags, const std::vector<Shape>& groups) {
  const auto agrees = [&](FlagName name, i64 Shape::*size) {
    return !flags.has(name) || (all_share(groups, size) && flags.integer(name) == groups.front().*size);
  };
  const bool all_agree = agrees("--m", &Shape::m) && agrees("--n", &Shape::n) && agrees("--k", &Shape::k);
  if (!all_agree || flags.integer("--num_groups", std::ssize(groups)) != std::ssize(groups))
    throw UsageError("{}", kOneWay);
}

}  // namespace

const Operation& parse_operation(const Flags& flags) {
  std::string name = flags.has("--operation") ? flags.word("--operation") : "gemm";
  if (name == "groupedgemm") name = kGroupedGemm.name;
  for (const Operation* operation :
       {&kGemm, &kGroupedGemm, &kTranspose, &kQuantize, &kLinear, &kExperts, &kMlp, &kLoss}) {
    const bool trains =
        operation->kind == Operation::Kind::layer && name == fmt::format("{}_backward", operation->name);
    if (name != operation->name && !trains) continue;
    if (operation->kind == Operation::Kind::gemm) check_gemm_flags(flags, operation == &kGroupedGemm);
    for (const auto& [flag, text] : flags.given()) {
      if (flag->role == kSetting || operation->takes(flag->name)) continue;
      flags.refuse(*flag, fmt::format("--operation={} takes no such flag", name));
    }
    return *operation;
  }
  flags.refuse("--operation",
               "must be gemm, grouped_gemm, transpose or quantize; or linear, moe_experts, gated_mlp or "
               "linear_cross_entropy, each also with _backward");
}

Workload parse_types(const Flags& flags) {
  Workload workload{.data = parse_data(flags), .operation = &parse_operation(flags)};
  const auto parse = workload.is_gemm() ? parse_gemm : workload.is_move() ? parse_move : parse_layer;
  parse(workload, flags, flags.has("--dtype") ? FlagName("--dtype") : FlagName("--A"));
  return workload;
}

std::vector<Shape> parse_listed_groups(const Flags& flags) {
  std::vector<Shape> shapes;
  if (const std::string path = flags["--problem-sizes-file"]; !path.empty()) {
    const std::string text = decoded(read_small_file(path));
    for (std::size_t number = 0; const std::string_view line : split(text, '\n')) {
      ++number;
      if (!line.empty()) add_shape(shapes, line, fmt::format("{}: line {}", path, number));
    }
    if (shapes.empty()) throw UsageError("{} has no sizes, but must have one MxNxK a line", path);
  }
  const std::string text = flags["--problem-sizes"];
  for (std::string_view rest = trim(text); !rest.empty() || (shapes.empty() && !text.empty());) {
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

Workload parse_as_batch(const Flags& flags, const std::vector<Shape>& listed) {
  Workload workload = parse_types(flags);
  const bool experts = workload.operation == &kExperts;
  const bool lacks_experts = experts && (!flags.has("--num_groups") || !flags.has("--top_k"));
  if (workload.is_layer() && (!flags.has("--m") || !flags.has("--n") || !flags.has("--k") || lacks_experts)) {
    throw UsageError("--operation={} needs {}{}", operation_text(workload), flags.has("--m") ? "" : "--m (tokens), ",
                     workload.operation->needs);
  }
  workload.m = flags.integer("--m", kDefaultExtent);
  workload.n = flags.integer("--n", kDefaultExtent, workload.is_layer() && !experts ? 1 : 0);
  workload.k = workload.is_move() ? 0 : flags.integer("--k", kDefaultExtent);
  const i64 groups = flags.integer("--num_groups", 1, 1, kMaxGroups);
  workload.batch = workload.operation == &kGroupedGemm ? groups : flags.integer("--batch_count", 1);
  workload.experts = experts ? groups : 1;
  workload.top_k = flags.integer("--top_k", 1, 1);
  listed.empty() ? check_size(workload) : check_agreement(flags, listed);
  return workload;
}

Workload parse_workload(const Flags& flags, const std::vector<Shape>& listed) {
  Workload workload = parse_as_batch(flags, listed);
  if (!listed.empty()) return with_groups(workload, form_for(listed), listed);
  if (workload.operation != &kGroupedGemm) return workload;
  const Shape shape{workload.m, workload.n, workload.k};
  return with_groups(workload, Form::rows, std::vector(static_cast<std::size_t>(workload.batch), shape));
}

Flags without_fp8(const Flags& flags) {
  return flags.with({{"--recipe", ""}, {"--fast_accum", ""}, {"--output_scale", ""}, {"--amax", ""}});
}

std::optional<Order> to_order(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "row" || word == "t") return Order::row;
  if (word == "column" || word == "col" || word == "n") return Order::column;
  return std::nullopt;
}

std::optional<WeightFormat> to_format(std::string_view text) {
  return parse_name<WeightFormat>(lower_case(trim(text)));
}

std::string plain_type_name(std::string_view text) {
  std::string name = lower_case(trim(text));
  if (name == "s8" || name == "int8") return "i8";
  if (name == "s32" || name == "int32") return "i32";
  return name == "fe4m3" || name == "fe5m2" ? name.substr(1) : name;
}

std::vector<i64> to_sizes(std::string_view text) {
  const std::string lowered = lower_case(text);
  std::vector<i64> sizes;
  for (const std::string_view size : split(lowered, 'x')) sizes.push_back(to_integer(size).value_or(-1));
  return sizes;
}

std::string format_names() { return joined(names<WeightFormat>(), ", "); }

}  // namespace raddle::detail::cli
