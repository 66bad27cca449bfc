#include "cli/input/suite.hpp"

#include "cli/input/csv.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::size_t kMaxTitleLines = 20;
constexpr const char* kSuiteColumns =
    "class name m n k a b group_sizes group_size zero_points batches has_bias masked_rows";
/// Whoever writes such a column expects it to set the problem, unlike one of notes or results.
constexpr const char* kLikeSettings =
    "dtype recipe fast_accum batch batch_count bias activation alpha beta format masked";
/// These describe another operation, which only --operation chooses.
constexpr const char* kLikeOperations = "operation operationkind num_groups top_k";

/// One GEMM of a layer Y = X W', whose X is [tokens,K] and whose W is stored as [G,N,K].
struct Pass {
  std::string_view name;
  Form form;
  Order a;
  Order b;
  // Which of the GEMM's sizes are the layer's.
  i64 Shape::*tokens;
  i64 Shape::*n;
  i64 Shape::*k;
};

constexpr Pass kPasses[] = {
    {"forward", Form::rows, Order::row, Order::column, &Shape::m, &Shape::n, &Shape::k},
    {"input_gradient", Form::rows, Order::row, Order::row, &Shape::m, &Shape::k, &Shape::n},
    {"weight_gradient", Form::depth, Order::column, Order::row, &Shape::k, &Shape::m, &Shape::n},
};

struct Header {
  char separator = ',';
  std::size_t line = 1;
  std::vector<std::string> names{};                   // as column_name gives them, without empty ones at the end
  std::map<std::string_view, std::size_t> columns{};  // of the names that are known, counted from 1

  [[nodiscard]] bool has(std::string_view name) const { return columns.contains(name); }
  [[nodiscard]] bool grouped() const { return has("group_sizes"); }
};

/// `text`, one line, split at whichever separator makes it look most like a header.
Header as_header(std::string_view text, std::size_t line, const Workload& types) {
  std::vector<std::string_view> known = split(kSuiteColumns, ' ');
  if (types.operation == &kExperts) known.insert(known.end(), {"num_groups", "top_k"});
  Header best;
  for (const char separator : {',', ';', '\t', '|'}) {
    Header header{separator, line};
    try {
      CsvRecord record = CsvReader(text, separator).next();
      record.drop_empty_tail();
      std::ranges::transform(record.cells, std::back_inserter(header.names), column_name);
    } catch (const UsageError&) {
      continue;  // a title may hold a stray quote
    }
    for (std::size_t column = 1; column <= header.names.size(); ++column) {
      const auto name = std::ranges::find(known, header.names[column - 1]);
      if (name != known.end()) header.columns.emplace(*name, column);
    }
    if (header.columns.size() > best.columns.size()) best = std::move(header);
  }
  return best;
}

std::vector<std::string_view> needed_columns(const Header& header, const Workload& types) {
  if (types.is_move()) return {"m", "n"};
  if (types.operation == &kExperts) return {"num_groups", "top_k", "m", "n", "k"};
  return {types.operation == &kGroupedGemm || (types.is_gemm() && header.grouped()) ? "group_sizes" : "m", "n", "k"};
}

void check_header(const Header& header) {
  for (std::size_t column = 1; column <= header.names.size(); ++column) {
    const std::string& name = header.names[column - 1];
    if (!header.has(name)) continue;
    if (header.columns.at(name) != column) refuse_cell(header.line, column, "a second column is named '{}'", name);
    if (!header.grouped() || !has_word("m a batches", name)) continue;
    refuse_cell(header.line, column, "a suite with group_sizes cannot have the column '{}'", name);
  }
}

/// Consumes `text` up to the end of the header.
Header find_header(std::string_view& text, const Workload& types) {
  const auto missing = [&](const Header& header) {
    std::vector<std::string_view> names = needed_columns(header, types);
    std::erase_if(names, [&](std::string_view name) { return header.has(name); });
    return names;
  };
  Header nearest;
  for (std::size_t line = 1, titles = 0; !text.empty() && titles <= kMaxTitleLines; ++line) {
    const std::string_view first = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    if (first.find_first_not_of(" \t,;") == std::string_view::npos) continue;
    ++titles;
    Header header = as_header(first, line, types);
    if (missing(header).empty()) return header;
    if (header.columns.size() > nearest.columns.size()) nearest = std::move(header);
  }
  const std::vector<std::string_view> needed = needed_columns(nearest, types);
  const std::string all =
      fmt::format("{} and {}", joined(std::span(needed).first(needed.size() - 1), ", "), needed.back());
  if (nearest.columns.size() < 2) refuse_cell(1, 1, "no header names the columns {}", all);
  refuse_cell(nearest.line, nearest.names.size() + 1, "the header has no column '{}', but {} are needed",
              missing(nearest).front(), all);
}

/// "4096.0" and "4096,00" are 4096. Three digits after the mark could be thousands, so they are left to be refused.
std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t mark = text.find_first_of(".,");
  if (mark == std::string_view::npos || text.size() - mark == 4) return text;
  return text.find_first_not_of('0', mark + 1) == std::string_view::npos ? text.substr(0, mark) : text;
}

std::string format_suffix(const Workload& workload) {
  return workload.packing ? fmt::format("-{}", name_of(workload.packing->format)) : "";
}

class RowParser {
 public:
  RowParser(const Header& header, const CsvRecord& record) : header_(header), record_(record) {}

  void add_to(std::vector<SuiteRow>& rows, const Workload& types) const {
    record_.check_width(header_.names.size());
    SuiteRow row{std::string(cell("class").empty() ? "all" : cell("class")), std::string(cell("name")), types};
    Workload& workload = row.workload;
    if (boolean("has_bias")) workload.bias = {types.d.type, Order::row};
    if (header_.grouped()) return add_passes(rows, row);
    workload.m = extent("m");
    workload.n = extent("n");
    if (!types.is_move()) workload.k = extent("k");
    workload.a.order = order("a", Order::row);
    workload.packing = packing(types);
    workload.b.order = workload.packing ? Order::column : order("b", Order::column);
    workload.batch = extent("batches", 1);
    if (workload.packing && workload.batch != 1) refuse("batches", "1 where b is a packed weight");
    if (!types.is_gemm()) finish_other(workload);
    check(workload);
    if (row.name.empty()) row.name = shape_text(workload) + format_suffix(workload) + (workload.bias ? "-bias" : "");
    rows.push_back(std::move(row));
  }

 private:
  /// For an operation that is no GEMM. Refuses what its flags could not ask for.
  void finish_other(Workload& workload) const {
    const Operation& operation = *workload.operation;
    const auto require = [&](bool holds, std::string_view column, const char* rule) {
      if (!holds) refuse(column, fmt::format("{} for --operation={}", rule, operation_text(workload)));
    };
    require(workload.batch == 1, "batches", "1");
    require(!workload.bias || operation.takes("--bias"), "has_bias", "false");
    require(!workload.packing || operation.takes("--B"), "b", "no packed weight");
    require(!workload.packing || !workload.fp8.recipe, "b", "no packed weight under a --recipe");
    require(workload.a.order == Order::row || workload.is_move(), "a", "row");
    require(workload.b.order == Order::column || workload.is_move() || &operation == &kExperts, "b", "column");
    workload.d.order = workload.a.order;
    if (&operation != &kExperts) return;
    workload.experts = extent("num_groups");
    if (workload.experts > static_cast<i64>(kMaxGroups)) refuse("num_groups", fmt::format("at most {}", kMaxGroups));
    workload.top_k = extent("top_k");
  }

  void add_passes(std::vector<SuiteRow>& rows, SuiteRow row) const {
    Workload& workload = row.workload;
    const i64 n = extent("n");
    const i64 k = extent("k");
    const std::vector<i64> sizes = group_sizes();
    const i64 masked_rows = extent("masked_rows", 0);
    const bool masked = masked_rows != 0;
    if (masked && masked_rows < std::ranges::max(sizes)) refuse("masked_rows", "at least the largest of group_sizes");
    workload.packing = packing(workload);
    if (!workload.packing && !cell("b").empty())
      refuse("b", "empty or a packed weight beside group_sizes: " + format_names());
    if (workload.packing && masked) refuse("masked_rows", "empty where b is a packed weight");
    const bool trains = lower_case(row.group) == "train" && !masked && !workload.packing;
    for (const Pass& pass : std::span(kPasses).first(trains ? std::size(kPasses) : 1)) {
      std::vector<Shape> groups;
      for (const i64 size : sizes) {
        Shape& shape = groups.emplace_back();
        shape.*pass.tokens = size;
        shape.*pass.n = n;
        shape.*pass.k = k;
      }
      row.pass = pass.name;
      if (&pass != kPasses) workload.bias.reset();  // no gradient adds one
      workload = with_groups(workload, masked ? Form::masked : pass.form, std::move(groups));
      if (masked) workload.m = masked_rows;
      workload.a.order = pass.a;
      workload.b.order = pass.b;
      // Only weights have square blocks, and their gradient reads none.
      if (pass.form == Form::depth && workload.fp8.has_blocks()) workload.fp8.recipe = Recipe::block_1d;
      check(workload);
      if (row.name.empty()) {
        row.name = fmt::format("{}x{}x{}-g{}{}{}", workload.m, n, k, sizes.size(), masked ? "-masked" : "",
                               format_suffix(workload));
      }
      rows.push_back(row);
    }
  }

  void check(const Workload& workload) const {
    try {
      check_size(workload);
    } catch (const UsageError& error) {
      refuse_cell(record_.line, header_.columns.at("n"), "{}", error.what());
    }
  }

  [[nodiscard]] std::vector<i64> group_sizes() const {
    const std::string text = printable(cell("group_sizes"));  // tabs and line ends become spaces
    std::vector<i64> sizes;
    i64 total = 0;
    for (const std::string_view word : split(text, ' ')) {
      if (word.empty()) continue;
      const i64 size = to_integer(word).value_or(-1);
      if (size < 0) refuse("group_sizes", "whole numbers from 0 up, separated by spaces");
      if (size > kMaxExtent - total) refuse("group_sizes", fmt::format("at most {} in all", kMaxExtent));
      if (sizes.size() == kMaxGroups) refuse("group_sizes", fmt::format("at most {} numbers", kMaxGroups));
      total += sizes.emplace_back(size);
    }
    if (sizes.empty()) refuse("group_sizes", "at least one number");
    return sizes;
  }

  [[nodiscard]] std::string_view cell(std::string_view name) const {
    const auto column = header_.columns.find(name);
    if (column == header_.columns.end() || column->second > record_.cells.size()) return {};
    return record_.cells[column->second - 1];
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view rule) const {
    refuse_cell(record_.line, header_.columns.at(name), "{} is {}, but must be {}", name,
                cell(name).empty() ? "empty" : quoted_text(cell(name)), rule);
  }

  /// `fallback` is for an empty cell.
  [[nodiscard]] i64 extent(std::string_view name, std::optional<i64> fallback = {}) const {
    if (fallback && cell(name).empty()) return *fallback;
    if (const auto value = to_integer(without_zero_fraction(cell(name))); value >= 1 && value <= kMaxExtent)
      return *value;
    refuse(name, fmt::format("a whole number from 1 to {}, in plain digits", kMaxExtent));
  }

  /// An empty cell is false.
  [[nodiscard]] bool boolean(std::string_view name) const {
    const std::optional<bool> value = cell(name).empty() ? false : to_boolean(cell(name));
    if (!value) refuse(name, "true or false");
    return *value;
  }

  [[nodiscard]] Order order(std::string_view name, Order fallback) const {
    if (const auto value = cell(name).empty() ? fallback : to_order(cell(name))) return *value;
    refuse(name, name == "b" ? "row or column, or a packed weight: " + format_names() : "row or column");
  }

  [[nodiscard]] std::optional<Packing> packing(const Workload& types) const {
    const std::optional<WeightFormat> format = to_format(cell("b"));
    if (!format) return std::nullopt;
    if (!is_float(types.a.type) || types.tf32) refuse("b", "no packed weight unless --dtype is f16, bf16 or f32");
    const bool has_zeros = boolean("zero_points");
    if (has_zeros && !WeightCoding{*format}.is_integer()) refuse("zero_points", "false unless b is int4 or int8");
    return Packing{*format, extent("group_size", 0), has_zeros};
  }

  const Header& header_;
  const CsvRecord& record_;
};

}  // namespace

Suite parse_suite(std::string_view bytes, const Workload& types) {
  const std::string whole = decoded(bytes);
  std::string_view text = whole;
  const Header header = find_header(text, types);
  check_header(header);
  Suite suite;
  for (CsvReader reader(text, header.separator, header.line + 1); !reader.done();) {
    CsvRecord record = reader.next();
    record.drop_empty_tail();
    if (record.cells.empty() || std::ranges::equal(record.cells, header.names, {}, column_name)) continue;
    RowParser(header, record).add_to(suite.rows, types);
    if (suite.rows.size() > kMaxProblems)
      refuse_cell(record.line, 1, "a suite may have at most {} problems", kMaxProblems);
  }
  if (suite.rows.empty()) refuse_cell(header.line + 1, 1, "no rows follow the header");
  for (const std::string_view name : split(kLikeSettings, ' ')) {
    if (std::ranges::count(header.names, name) > 0) suite.unread.emplace_back(name);
  }
  for (const std::string_view name : split(kLikeOperations, ' ')) {
    if (types.is_gemm() && std::ranges::count(header.names, name) > 0) suite.unread.emplace_back(name);
  }
  if (header.has("masked_rows") && !header.grouped()) suite.unread.emplace_back("masked_rows");
  return suite;
}

std::vector<SuiteRow> read_suite(const Flags& flags) {
  const Flags lowered{{"--class", lower_case(flags["--class"])}, {"--name", lower_case(flags["--name"])}};
  const std::vector<std::string> classes = lowered.patterns("--class");
  const std::vector<std::string> names = lowered.patterns("--name");
  const Workload types = parse_types(flags);
  const std::string path = flags["suite"];
  Suite suite;
  try {
    suite = parse_suite(read_small_file(path), types);
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path, error.what());
  }
  const bool grouped = suite.rows.front().workload.grouped();
  for (const std::string& name : suite.unread) {
    complain(fmt::format("{}: the column '{}' is ignored: a suite sets only sizes, {}", path, name,
                         grouped ? "'b', 'has_bias' and 'masked_rows'" : "orders, 'batches' and 'has_bias'"));
  }
  std::erase_if(suite.rows, [&](const SuiteRow& row) {
    return !matches_any(classes, lower_case(row.group)) || !matches_any(names, lower_case(row.name));
  });
  if (!suite.rows.empty()) return std::move(suite.rows);
  throw UsageError("no row of {} matches --class={} and --name={}", path,
                   quoted_text(classes.empty() ? "*" : flags["--class"]),
                   quoted_text(names.empty() ? "*" : flags["--name"]));
}

std::string title_of(const SuiteRow& row) {
  return row.pass.empty() ? printable(row.name) : fmt::format("{} {}", printable(row.name), row.pass);
}

Cells suite_cells(const SuiteRow& row) {
  Cells cells{{"class", row.group}, {"name", row.name}};
  if (row.pass.empty()) return cells;
  const Workload& workload = row.workload;
  const Pass& pass = *std::ranges::find(kPasses, row.pass, &Pass::name);
  Shape whole{workload.m, workload.n, workload.k};
  if (workload.form == Form::masked) whole.m = with_groups(workload, Form::rows, workload.groups).m;
  return cells | Cells{{"pass", pass.name}, {"tokens", whole.*pass.tokens}, {"n", whole.*pass.n}, {"k", whole.*pass.k}};
}

}  // namespace raddle::detail::cli
