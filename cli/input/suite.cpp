#include "cli/input/suite.hpp"

#include "cli/input/table.hpp"

namespace raddle::detail::cli {
namespace {

/// One GEMM of a layer Y = X W', whose X is [tokens,K] and whose W is stored as [G,N,K].
struct Pass {
  std::string_view name;
  Form form;
  Order a;
  Order b;
  Size m, n, k;  // which of the layer's sizes are the GEMM's
};

constexpr Pass kPasses[] = {
    {"forward", Form::rows, Order::row, Order::column, &Shape::m, &Shape::n, &Shape::k},
    {"input_gradient", Form::rows, Order::row, Order::row, &Shape::m, &Shape::k, &Shape::n},
    {"weight_gradient", Form::depth, Order::column, Order::row, &Shape::n, &Shape::k, &Shape::m},
};

std::string lack_of(const Header& header, const Workload& types) {
  const bool grouped = types.operation == &kGroupedGemm || (types.is_gemm() && header.has("group_sizes"));
  Words names{grouped ? "group_sizes" : "m", "n", "k"};
  if (types.is_move()) names.pop_back();
  if (types.operation == &kExperts) names.insert(names.begin(), {"num_groups", "top_k"});
  for (const std::string_view name : names) {
    if (header.has(name)) continue;
    const std::string needed =
        fmt::format("{} and {}", joined(Words(names.begin(), names.end() - 1), ", "), names.back());
    if (header.columns.size() < 2) return fmt::format("no header names the columns {}", needed);
    return fmt::format("the header has no column '{}', but {} are needed", name, needed);
  }
  for (const std::string_view name : {"m", "a", "batches"}) {
    if (!header.has("group_sizes") || !header.has(name)) continue;
    header.refuse(header.columns.at(name), "a suite with group_sizes cannot have the column '{}'", name);
  }
  return "";
}

struct RowParser {
  const Header& header;
  const CsvRecord& record;
  std::vector<SuiteRow>& rows;

  void add(const Workload& types) const {
    SuiteRow row{std::string(cell("class").empty() ? "all" : cell("class")), std::string(cell("name")), types};
    Workload& workload = row.workload;
    if (boolean("has_bias")) workload.bias = {types.d.type, Order::row};
    if (!header.has("group_sizes")) workload.m = extent("m");
    workload.n = extent("n");
    if (!types.is_move()) workload.k = extent("k");
    row.layer = {0, workload.n, workload.k};
    if (const std::optional<WeightFormat> format = to_format(cell("b"))) {
      require(is_float(types.a.type) && !types.tf32, "b", "no packed weight unless --dtype is f16, bf16 or f32");
      workload.packing = {*format, extent("group_size", 0), boolean("zero_points")};
      require(!boolean("zero_points") || WeightCoding{*format}.is_integer(), "zero_points",
              "false unless b is int4 or int8");
    }
    if (header.has("group_sizes")) return add_passes(row);
    workload.a.order = order("a", Order::row);
    workload.b.order = workload.packing ? Order::column : order("b", Order::column);
    workload.batch = extent("batches", 1);
    require(!workload.packing || workload.batch == 1, "batches", "1 where b is a packed weight");
    if (!types.is_gemm()) finish_other(workload);
    keep(row, shape_text(workload), workload.bias ? "-bias" : "");
  }

  /// For an operation that is no GEMM. Refuses what its flags could not ask for.
  void finish_other(Workload& workload) const {
    const Operation& operation = *workload.operation;
    const std::string here = " for --operation=" + operation_text(workload);
    require(workload.batch == 1, "batches", "1" + here);
    require(!workload.bias || operation.takes("--bias"), "has_bias", "false" + here);
    require(!workload.packing || operation.takes("--B"), "b", "no packed weight" + here);
    require(!workload.packing || !workload.fp8.recipe, "b", "no packed weight under a --recipe");
    require(workload.a.order == Order::row || workload.is_move(), "a", "row" + here);
    require(workload.b.order == Order::column || workload.is_move() || &operation == &kExperts, "b", "column" + here);
    workload.d.order = workload.a.order;
    if (&operation == &kExperts) {
      workload.experts = extent("num_groups", {}, kMaxGroups);
      workload.top_k = extent("top_k", {}, workload.experts);
    }
  }

  void add_passes(SuiteRow& row) const {
    Workload& workload = row.workload;
    const std::string text = printable(cell("group_sizes"));  // tabs and line ends become spaces
    std::vector<Shape> experts;
    for (const std::string_view word : split(text, ' ')) {
      if (word.empty()) continue;
      const i64 size = experts.emplace_back(Shape{to_number(word).value_or(-1), workload.n, workload.k}).m;
      require(size >= 0, "group_sizes", "whole numbers from 0 up, separated by spaces");
      require(size <= kMaxExtent - row.layer.m, "group_sizes", "at most {} in all", kMaxExtent);
      require(experts.size() <= kMaxGroups, "group_sizes", "at most {} numbers", kMaxGroups);
      row.layer.m += size;
    }
    require(!experts.empty(), "group_sizes", "at least one number");
    const i64 masked_rows = extent("masked_rows", 0);
    const bool masked = masked_rows != 0;
    require(!masked || masked_rows >= std::ranges::max(experts, {}, &Shape::m).m, "masked_rows",
            "at least the largest of group_sizes");
    require(workload.packing || cell("b").empty(), "b", "empty or a packed weight beside group_sizes: " + kFormatNames);
    require(!workload.packing || !masked, "masked_rows", "empty where b is a packed weight");
    const bool trains = lower_case(row.group) == "train" && !masked && !workload.packing;
    for (const Pass& pass : std::span(kPasses).first(trains ? std::size(kPasses) : 1)) {
      std::vector<Shape> groups = experts;
      for (Shape& shape : groups) shape = {shape.*pass.m, shape.*pass.n, shape.*pass.k};
      workload = with_groups(workload, masked ? Form::masked : pass.form, std::move(groups));
      std::tie(row.pass, workload.a.order, workload.b.order) = std::tie(pass.name, pass.a, pass.b);
      if (masked) workload.m = masked_rows;
      if (&pass != kPasses) workload.bias.reset();  // no gradient adds one
      // Only weights have square blocks, and their gradient reads none.
      if (pass.form == Form::depth && workload.fp8.has_blocks()) workload.fp8.recipe = Recipe::block_1d;
      keep(row,
           fmt::format("{}x{}x{}-g{}{}", workload.m, workload.n, workload.k, experts.size(), masked ? "-masked" : ""));
    }
  }

  /// A row without a name is named for its shape.
  void keep(SuiteRow& row, const std::string& shape, const char* suffix = "") const {
    try {
      check_size(row.workload);
    } catch (const UsageError& error) {
      record.refuse(header.columns.at("n"), "{}", error.what());
    }
    if (rows.size() == kMaxProblems) record.refuse(1, "a suite may have at most {} problems", kMaxProblems);
    if (row.name.empty()) row.name = shape + (row.workload.packing ? "-" + lower_case(cell("b")) : "") + suffix;
    rows.push_back(row);
  }

  [[nodiscard]] std::string_view cell(std::string_view name) const {
    if (!header.has(name) || header.columns.at(name) > record.cells.size()) return {};
    return record.cells[header.columns.at(name) - 1];
  }

  void require(bool holds, std::string_view name, std::string_view rule, i64 limit = 0) const {
    if (holds) return;
    record.refuse(header.columns.at(name), "{} is {}, but must be {}", name,
                  cell(name).empty() ? "empty" : quoted_text(cell(name)), fmt::format(fmt::runtime(rule), limit));
  }

  /// `fallback` is for an empty cell.
  [[nodiscard]] i64 extent(std::string_view name, std::optional<i64> fallback = {}, i64 most = kMaxExtent) const {
    std::string_view text = cell(name);
    if (fallback && text.empty()) return *fallback;
    // "4096.0" and "4096,00" are 4096. Three digits after the mark could be thousands, so they are refused.
    const std::size_t mark = std::min(text.find_first_of(".,"), text.size());
    if (text.size() - mark != 4 && text.find_first_not_of('0', mark + 1) == text.npos) text = text.substr(0, mark);
    const i64 value = to_number(text).value_or(0);
    require(value >= 1 && value <= most, name, "a whole number from 1 to {}, in plain digits", most);
    return value;
  }

  [[nodiscard]] bool boolean(std::string_view name) const {
    require(cell(name).empty() || to_boolean(cell(name)), name, "true or false");
    return !cell(name).empty() && *to_boolean(cell(name));
  }

  [[nodiscard]] Order order(std::string_view name, Order fallback) const {
    if (cell(name).empty()) return fallback;
    require(to_order(cell(name)).has_value(), name,
            name == "b" ? "row or column, or a packed weight: " + kFormatNames : "row or column");
    return *to_order(cell(name));
  }
};

}  // namespace

std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types) {
  TableRules rules{{}, [&](const Header& header) { return lack_of(header, types); }};
  Words known = split("class name m n k a b group_sizes group_size zero_points batches has_bias masked_rows", ' ');
  if (types.operation == &kExperts) known.insert(known.end(), {"num_groups", "top_k"});
  for (const std::string_view name : known) rules.names.emplace(name, name);
  std::vector<SuiteRow> rows;
  const Header header = read_table(bytes, rules, [&](auto& top, auto& record) {
    RowParser{top, record, rows}.add(types);
  });

  // Whoever writes such a column expects it to set the problem, unlike one of notes or results.
  const bool grouped = header.has("group_sizes");
  std::string settings = "dtype recipe fast_accum batch batch_count bias activation alpha beta format masked";
  if (types.is_gemm()) settings += " operation operationkind";
  if (types.operation != &kExperts) settings += " num_groups top_k";
  if (!grouped) settings += " masked_rows";
  if (!header.has("b")) settings += " group_size zero_points";
  for (const std::string_view name : split(settings, ' ')) {
    if (std::ranges::count(header.cells, name, column_name) == 0) continue;
    complain("the column '{}' is ignored: a suite sets only sizes, {}", name,
             grouped ? "'b', 'has_bias' and 'masked_rows'" : "orders, 'batches' and 'has_bias'");
  }
  return rows;
}

std::vector<SuiteRow> read_suite(const Flags& flags) {
  const Flags lowered{{"--class", lower_case(flags["--class"])}, {"--name", lower_case(flags["--name"])}};
  const std::vector<std::string> classes = lowered.patterns("--class");
  const std::vector<std::string> names = lowered.patterns("--name");
  const Workload types = parse_types(flags);
  auto rows = parse_file(flags["suite"], [&](std::string_view bytes) { return parse_suite(bytes, types); });
  std::erase_if(rows, [&](const SuiteRow& row) {
    return !matches_any(classes, lower_case(row.group)) || !matches_any(names, lower_case(row.name));
  });
  refuse_if(rows.empty(), "no row of {} matches --class={} and --name={}", flags["suite"],
            quoted_text(classes.empty() ? "*" : flags["--class"]), quoted_text(names.empty() ? "*" : flags["--name"]));
  return rows;
}

}  // namespace raddle::detail::cli
