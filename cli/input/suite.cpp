#include "cli/input/suite.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "cli/input/groups.hpp"
#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

enum Column : std::size_t {
  kClass,
  kName,
  kM,
  kN,
  kK,
  kA,
  kB,
  kGroupSizes,
  kGroupSize,
  kZeroPoints,
  kBatches,
  kHasBias,
  kMaskedRows,
  kColumnCount
};
constexpr std::array<std::string_view, kColumnCount> kColumnNames{
    "class",       "name",       "m",           "n",       "k",        "a",          "b",
    "group_sizes", "group_size", "zero_points", "batches", "has_bias", "masked_rows"};
constexpr std::size_t kMaxTitleLines = 20;

/// One GEMM of a layer Y = X W', whose X is [tokens,K] and whose W is stored as [G,N,K].
struct Pass {
  std::string_view name;
  Form form;
  Order a;
  Order b;
  // Which of the GEMM's sizes are the layer's.
  std::int64_t Shape::*tokens;
  std::int64_t Shape::*n;
  std::int64_t Shape::*k;
};

constexpr std::array<Pass, 3> kPasses{{
    {"forward", Form::rows, Order::row, Order::column, &Shape::m, &Shape::n, &Shape::k},
    {"input_gradient", Form::rows, Order::row, Order::row, &Shape::m, &Shape::k, &Shape::n},
    {"weight_gradient", Form::depth, Order::column, Order::row, &Shape::k, &Shape::m, &Shape::n},
}};

struct Header {
  char separator = ',';
  std::size_t line = 1;
  std::vector<std::string> names;  // as column_name gives them, without empty ones at the end
  std::array<std::optional<std::size_t>, kColumnCount> places{};

  [[nodiscard]] std::optional<std::size_t> place_of(Column column) const { return places[column]; }

  [[nodiscard]] int known_columns() const {
    return static_cast<int>(std::count_if(places.begin(), places.end(), [](auto place) { return place.has_value(); }));
  }

  [[nodiscard]] bool grouped() const { return place_of(kGroupSizes).has_value(); }

  [[nodiscard]] std::optional<Column> missing_size() const {
    for (const Column column : {grouped() ? kGroupSizes : kM, kN, kK}) {
      if (!place_of(column)) return column;
    }
    return std::nullopt;
  }
};

/// `text`, one line, split at whichever separator makes it look most like a header.
Header as_header(std::string_view text, std::size_t line) {
  Header best;
  for (const char separator : {',', ';', '\t', '|'}) {
    Header header{separator, line, {}};
    try {
      header.names = CsvReader(text, separator, line).next();
    } catch (const UsageError&) {
      continue;  // a title may hold a stray quote
    }
    drop_empty_tail(header.names);
    std::transform(header.names.begin(), header.names.end(), header.names.begin(), column_name);
    for (std::size_t column = 0; column < kColumnCount; ++column) {
      const auto found = std::find(header.names.begin(), header.names.end(), kColumnNames[column]);
      if (found != header.names.end()) header.places[column] = static_cast<std::size_t>(found - header.names.begin());
    }
    if (header.known_columns() > best.known_columns()) best = std::move(header);
  }
  return best;
}

void refuse_repeats(const Header& header) {
  for (const std::string_view name : kColumnNames) {
    const auto end = header.names.end();
    const auto first = std::find(header.names.begin(), end, name);
    const auto second = first == end ? end : std::find(first + 1, end, name);
    if (second != end) {
      throw UsageError("line {}, column {}: a second column is named '{}'", header.line,
                       second - header.names.begin() + 1, name);
    }
  }
}

void refuse_dense_columns(const Header& header) {
  for (const Column column : {kM, kA, kBatches}) {
    if (const auto place = header.place_of(column)) {
      throw UsageError("line {}, column {}: a suite with group_sizes cannot have the column '{}'", header.line,
                       *place + 1, kColumnNames[column]);
    }
  }
}

/// Consumes `text` up to the end of the header.
Header find_header(std::string_view& text) {
  Header nearest;
  for (std::size_t line = 1, titles = 0; !text.empty() && titles <= kMaxTitleLines; ++line) {
    const std::string_view first = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    if (first.find_first_not_of(" \t,;") == std::string_view::npos) continue;
    ++titles;
    Header header = as_header(first, line);
    if (!header.missing_size()) {
      refuse_repeats(header);
      if (header.grouped()) refuse_dense_columns(header);
      return header;
    }
    if (header.known_columns() > nearest.known_columns()) nearest = std::move(header);
  }
  if (nearest.known_columns() < 2) throw UsageError("line 1, column 1: no header names the columns m, n and k");
  throw UsageError("line {}, column {}: the header has no column '{}', but {}, n and k are needed", nearest.line,
                   nearest.names.size() + 1, kColumnNames[nearest.missing_size().value_or(kM)],
                   kColumnNames[nearest.grouped() ? kGroupSizes : kM]);
}

/// "4096.0" and "4096,00" are 4096. Three digits after the mark could be thousands, so they are left to be refused.
std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t mark = text.find_first_of(".,");
  if (mark == std::string_view::npos || text.size() - mark == 4) return text;
  return text.find_first_not_of('0', mark + 1) == std::string_view::npos ? text.substr(0, mark) : text;
}

std::string format_names() { return detail::joined(names<WeightFormat>(), ", "); }

class RowParser {
 public:
  RowParser(const Header& header, const std::vector<std::string>& cells, std::size_t line)
      : header_(header), cells_(cells), line_(line) {}

  void add_to(std::vector<SuiteRow>& rows, const Workload& types) const {
    check_row_width(cells_, header_.names.size(), line_);
    SuiteRow row{std::string(cell(kClass)), std::string(cell(kName)), types};
    if (row.group.empty()) row.group = "all";
    if (boolean(kHasBias)) row.workload.bias = {types.d.type, Order::row};
    if (header_.grouped()) return add_passes(rows, row);
    row.workload.m = extent(kM);
    row.workload.n = extent(kN);
    row.workload.k = extent(kK);
    row.workload.a.order = order(kA, Order::row);
    const std::optional<WeightFormat> format = to_format(cell(kB));
    row.workload.b.order = format ? Order::column : order(kB, Order::column);
    if (format) row.workload.packing = packing(*format, types);
    if (!cell(kBatches).empty()) row.workload.batch = extent(kBatches);
    if (format && row.workload.batch != 1) refuse(kBatches, "1 where b is a packed weight");
    check(row.workload);
    if (row.name.empty()) {
      row.name = shape_text(row.workload) + (format ? fmt::format("-{}", name_of(*format)) : "") +
                 (row.workload.bias ? "-bias" : "");
    }
    rows.push_back(std::move(row));
  }

 private:
  void check(const Workload& workload) const {
    try {
      check_size(workload);
    } catch (const UsageError& error) {
      throw UsageError("line {}, column {}: {}", line_, header_.place_of(kN).value_or(0) + 1, error.what());
    }
  }

  void add_passes(std::vector<SuiteRow>& rows, SuiteRow row) const {
    const std::int64_t n = extent(kN);
    const std::int64_t k = extent(kK);
    const std::vector<std::int64_t> sizes = group_sizes();
    const std::int64_t masked_rows = cell(kMaskedRows).empty() ? 0 : extent(kMaskedRows);
    if (masked_rows != 0 && masked_rows < std::ranges::max(sizes))
      refuse(kMaskedRows, "at least the largest of group_sizes");
    if (!cell(kB).empty()) {
      const std::optional<WeightFormat> format = to_format(cell(kB));
      if (!format) refuse(kB, fmt::format("empty or a packed weight beside group_sizes: {}", format_names()));
      if (masked_rows != 0) refuse(kMaskedRows, "empty where b is a packed weight");
      row.workload.packing = packing(*format, row.workload);
    }
    const bool trains = lower_case(row.group) == "train" && masked_rows == 0 && !row.workload.packing;
    for (const Pass& pass : std::span(kPasses).first(trains ? kPasses.size() : 1)) {
      std::vector<Shape> groups;
      for (const std::int64_t size : sizes) {
        Shape& shape = groups.emplace_back();
        shape.*pass.tokens = size;
        shape.*pass.n = n;
        shape.*pass.k = k;
      }
      row.pass = pass.name;
      if (&pass != &kPasses.front()) row.workload.bias.reset();  // no gradient adds one
      row.workload = with_groups(row.workload, masked_rows != 0 ? Form::masked : pass.form, std::move(groups));
      if (masked_rows != 0) row.workload.m = masked_rows;
      row.workload.a.order = pass.a;
      row.workload.b.order = pass.b;
      // Only weights have square blocks, and their gradient reads none.
      if (pass.form == Form::depth && row.workload.fp8.has_blocks()) row.workload.fp8.recipe = Recipe::block_1d;
      check(row.workload);
      if (row.name.empty()) {
        row.name = fmt::format("{}x{}x{}-g{}", row.workload.m, n, k, sizes.size()) +
                   (masked_rows != 0 ? "-masked" : "") +
                   (row.workload.packing ? fmt::format("-{}", name_of(row.workload.packing->format)) : "");
      }
      rows.push_back(row);
    }
  }

  [[nodiscard]] std::vector<std::int64_t> group_sizes() const {
    const std::string text = printable(cell(kGroupSizes));  // tabs and line ends become spaces
    std::vector<std::int64_t> sizes;
    std::int64_t total = 0;
    for (const std::string_view word : split(text, ' ')) {
      if (word.empty()) continue;
      const std::int64_t size = to_integer(word).value_or(-1);
      if (size < 0) refuse(kGroupSizes, "whole numbers from 0 up, separated by spaces");
      if (size > kMaxExtent - total) refuse(kGroupSizes, fmt::format("at most {} in all", kMaxExtent));
      if (sizes.size() == kMaxGroups) refuse(kGroupSizes, fmt::format("at most {} numbers", kMaxGroups));
      total += size;
      sizes.push_back(size);
    }
    if (sizes.empty()) refuse(kGroupSizes, "at least one number");
    return sizes;
  }

  [[nodiscard]] std::string_view cell(Column column) const {
    const auto place = header_.place_of(column);
    return place && *place < cells_.size() ? std::string_view(cells_[*place]) : std::string_view();
  }

  [[noreturn]] void refuse(Column column, std::string_view rule) const {
    throw UsageError("line {}, column {}: {} is {}, but must be {}", line_, header_.place_of(column).value_or(0) + 1,
                     kColumnNames[column], cell(column).empty() ? "empty" : quoted_text(cell(column)), rule);
  }

  [[nodiscard]] std::int64_t extent(Column column) const {
    const auto value = to_integer(without_zero_fraction(cell(column)));
    if (value && *value >= 1 && *value <= kMaxExtent) return *value;
    refuse(column, fmt::format("a whole number from 1 to {}, in plain digits", kMaxExtent));
  }

  /// An empty cell is false.
  [[nodiscard]] bool boolean(Column column) const {
    const std::optional<bool> value = cell(column).empty() ? false : to_boolean(cell(column));
    if (!value) refuse(column, "true or false");
    return *value;
  }

  [[nodiscard]] Order order(Column column, Order fallback) const {
    if (!header_.place_of(column)) return fallback;
    if (const auto value = to_order(cell(column))) return *value;
    if (column != kB) refuse(column, "row or column");
    refuse(column, fmt::format("row or column, or a packed weight: {}", format_names()));
  }

  [[nodiscard]] Packing packing(WeightFormat format, const Workload& types) const {
    if (!is_float(types.a.type) || types.tf32) refuse(kB, "no packed weight unless --dtype is f16, bf16 or f32");
    const bool has_zeros = boolean(kZeroPoints);
    if (has_zeros && !takes_zero_points(format)) refuse(kZeroPoints, "false unless b is int4 or int8");
    return {format, cell(kGroupSize).empty() ? 0 : extent(kGroupSize), has_zeros};
  }

  const Header& header_;
  const std::vector<std::string>& cells_;
  std::size_t line_;
};

bool repeats_header(const Header& header, const std::vector<std::string>& cells) {
  return std::equal(cells.begin(), cells.end(), header.names.begin(), header.names.end(),
                    [](const std::string& cell, const std::string& name) { return column_name(cell) == name; });
}

/// Whoever writes such a column expects it to set the problem, unlike one of notes or results.
void report_unread_columns(const std::string& path, const Header& header) {
  constexpr std::string_view kNames[] = {"dtype",  "recipe",      "fast_accum", "batch", "batch_count",
                                         "bias",   "activation",  "alpha",      "beta",  "format",
                                         "masked", "masked rows", "masked_rows"};
  const std::string_view read =
      header.grouped() ? "'b', 'has_bias' and 'masked_rows'" : "orders, 'batches' and 'has_bias'";
  for (const std::string_view name : kNames) {
    const bool is_read = header.grouped() && name == kColumnNames[kMaskedRows];
    if (is_read || std::ranges::find(header.names, name) == header.names.end()) continue;
    Progress::write_above(
        stderr, fmt::format("raddle: {}: the column '{}' is ignored: a suite sets only sizes, {}\n", path, name, read));
  }
}

/// Also gives their header.
std::vector<SuiteRow> parse_rows(std::string_view bytes, const Workload& types, Header& header) {
  const std::string normalised = normalise_text(bytes);
  std::string_view text = normalised;
  header = find_header(text);
  std::vector<SuiteRow> rows;
  for (CsvReader reader(text, header.separator, header.line + 1); !reader.done();) {
    std::vector<std::string> cells = reader.next();
    drop_empty_tail(cells);
    if (cells.empty() || repeats_header(header, cells)) continue;
    RowParser(header, cells, reader.line()).add_to(rows, types);
    if (rows.size() > kMaxProblems) {
      throw UsageError("line {}, column 1: a suite may have at most {} problems", reader.line(), kMaxProblems);
    }
  }
  if (rows.empty()) throw UsageError("line {}, column 1: no rows follow the header", header.line + 1);
  return rows;
}

std::vector<SuiteRow> parse_file(const std::string& path, const Workload& types) {
  try {
    Header header;
    std::vector<SuiteRow> rows = parse_rows(read_small_file(path), types, header);
    report_unread_columns(path, header);
    return rows;
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", path, error.what());
  }
}

}  // namespace

std::vector<SuiteRow> parse_suite(std::string_view bytes, const Workload& types) {
  Header header;
  return parse_rows(bytes, types, header);
}

std::vector<SuiteRow> read_suite(const SuiteFlags& flags, const ProblemFlags& problem) {
  const std::vector<std::string> classes = parse_patterns("--class", lower_case(flags.classes));
  const std::vector<std::string> names = parse_patterns("--name", lower_case(flags.names));
  std::vector<SuiteRow> rows = parse_file(flags.path, parse_dtype(flags.dtype, problem));
  std::erase_if(rows, [&](const SuiteRow& row) {
    return !matches_any(classes, lower_case(row.group)) || !matches_any(names, lower_case(row.name));
  });
  if (rows.empty()) {
    throw UsageError("no row of {} matches --class={} and --name={}", flags.path,
                     quoted_text(classes.empty() ? "*" : flags.classes),
                     quoted_text(names.empty() ? "*" : flags.names));
  }
  return rows;
}

bool any_packed(const std::vector<SuiteRow>& rows) {
  return std::ranges::any_of(rows, [](const SuiteRow& row) { return row.workload.packing.has_value(); });
}

std::string title_of(const SuiteRow& row) {
  return row.pass.empty() ? printable(row.name) : fmt::format("{} {}", printable(row.name), row.pass);
}

Record suite_columns(const SuiteRow& row) {
  const Workload& workload = row.workload;
  Shape whole{workload.m, workload.n, workload.k};
  if (workload.form == Form::masked) whole.m = with_groups(workload, Form::rows, workload.groups).m;
  for (const Pass& pass : kPasses) {
    if (pass.name != row.pass) continue;
    return {{kColumnNames[kClass], row.group},
            {kColumnNames[kName], row.name},
            {"pass", std::string(pass.name)},
            {"groups", std::to_string(workload.groups.size())},
            {"tokens", std::to_string(whole.*pass.tokens)},
            {kColumnNames[kN], std::to_string(whole.*pass.n)},
            {kColumnNames[kK], std::to_string(whole.*pass.k)}};
  }
  return {{kColumnNames[kClass], row.group},
          {kColumnNames[kName], row.name},
          {kColumnNames[kM], std::to_string(workload.m)},
          {kColumnNames[kN], std::to_string(workload.n)},
          {kColumnNames[kK], std::to_string(workload.k)},
          {kColumnNames[kA], order_name(workload.a.order)},
          {kColumnNames[kB],
           std::string(workload.packing ? name_of(workload.packing->format) : order_name(workload.b.order))}};
}

void add_mode_columns(Record& record, const Workload& workload) {
  record.emplace_back("recipe", recipe_text(workload));
  record.emplace_back("fast_accum", fmt::format("{}", workload.fp8.fast_accum));
}

void add_packing_columns(Record& record, const Workload& workload) {
  const std::optional<PackedLayout> layout = weight_layout(workload);
  if (workload.grouped()) {
    record.emplace_back(kColumnNames[kMaskedRows], workload.form == Form::masked ? std::to_string(workload.m) : "");
    record.emplace_back(kColumnNames[kB], layout ? name_of(layout->format) : "");
  }
  record.emplace_back(kColumnNames[kGroupSize], layout ? std::to_string(layout->group_size) : "");
  record.emplace_back(kColumnNames[kZeroPoints], layout ? fmt::format("{}", layout->has_zeros) : "");
}

void add_batch_and_bias_columns(Record& record, const Workload& workload) {
  if (!workload.grouped()) record.emplace_back(kColumnNames[kBatches], std::to_string(workload.batch));
  record.emplace_back(kColumnNames[kHasBias], fmt::format("{}", workload.bias.has_value()));
}

}  // namespace raddle::detail::cli
