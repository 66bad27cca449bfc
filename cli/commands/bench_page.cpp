#include <limits>

#include "cli/commands/bench_report.hpp"
#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kLeastReach = 1.5;  // so that noise does not look large

constexpr char kStyle[] = R"(
body {{ font: 14px/1.5 Helvetica, Arial, sans-serif; color: {}; background: white; max-width: 920px; margin: 32px auto;
        padding: 0 16px; overflow-wrap: anywhere }}
h1 {{ font-size: 24px }} h2 {{ font-size: 18px; margin: 36px 0 4px }} h3 {{ font-size: 14px; margin: 16px 0 0 }}
p {{ margin: 2px 0 }} svg {{ max-width: 100%; height: auto }} .wide {{ overflow-x: auto; margin-top: 8px }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; white-space: nowrap }}
tr {{ border-bottom: 1px solid {} }} th, td {{ padding: 3px 16px 3px 0; text-align: left }} .number {{ text-align: right }}
.good {{ color: {}; font-weight: bold }} .bad {{ color: {}; font-weight: bold }}
)";

struct Cell {
  const char* heading;
  std::string text;
  std::string_view style{};
};

Xml& add_table(Xml& body) { return add(add(body, "div", "", {{"class", "wide"}}), "table"); }

/// The first row brings the headings, which lie as its cells do.
void add_row(Xml& table, std::initializer_list<Cell> cells) {
  if (table.empty()) {
    Xml& headings = add(table, "tr");
    for (const Cell& cell : cells)
      add(headings, "th", cell.heading, {{"class", split(cell.style, ' ')[0] == "number" ? "number" : ""}});
  }
  Xml& row = add(table, "tr");
  for (const Cell& cell : cells) add(row, "td", cell.text, {{"class", cell.style}});
}

void add_section(Xml& body, const char* heading, const char* note) {
  add(body, "h2", heading);
  add(body, "p", note);
}

Cell number(const char* heading, Figure value, int decimals = 0) {
  return {heading, figure_text(value, decimals), "number"};
}

Cell speed_up(const char* heading, Figure value) {
  if (!value) return {heading, "-", "number"};
  return {heading, figure_text(value, 3) + "×", *value < 1 ? "number bad" : "number good"};
}

std::string class_name(const BenchRow& row) {
  return row.suite.pass.empty() ? row.suite.group : fmt::format("{}, {}", row.suite.group, row.suite.pass);
}

std::string describe(const BenchRow& row) {
  return fmt::format("{}: {}, {} µs{}", row.suite.name, shape_text(row.suite.workload),
                     figure_text(row.microseconds, 2),
                     row.baseline_microseconds ? fmt::format(" (baseline {:.2f} µs)", *row.baseline_microseconds) : "");
}

void add_summary(Xml& table, const std::vector<BenchClass>& classes) {
  for (const BenchClass& all : classes) {
    const BenchClass known = all.measured(&BenchRow::ratio);
    const auto losses = std::ranges::count_if(known.rows, [](const BenchRow* row) { return row->ratio() < 1.0; });
    const BenchRow* worst = known.worst();
    add_row(table, {{"class", class_name(*all.rows[0])},
                    number("rows", all.rows.size()),
                    number("wins", std::ssize(known.rows) - losses),
                    number("losses", losses),
                    speed_up("geometric mean", known.geometric_mean(&BenchRow::ratio)),
                    speed_up("worst", worst != nullptr ? worst->ratio() : std::nullopt),
                    {"worst row", worst != nullptr ? worst->suite.name : ""}});
  }
}

/// Each class has its own scale of ratios, so that one's large wins do not shrink another's losses. Rates share one.
void add_bars(Xml& body, const std::vector<BenchRow>& rows, bool compared) {
  double fastest = std::numeric_limits<double>::min();
  for (const BenchRow& row : rows) fastest = std::max(fastest, row.tflops().value_or(0));
  for (const BenchClass& all : by_class_and_pass(rows)) {
    double reach = kLeastReach;
    std::vector<Bar> bars;
    for (const BenchRow* row : all.rows) {
      const Figure figure = compared ? row->ratio() : row->tflops();
      const char* missing = row->outcome.good() ? "no baseline" : disposition_name(row->outcome.disposition);
      bars.push_back({row->suite.name, figure, figure ? describe(*row) : missing});
      if (figure > 0.0) reach = std::max({reach, *figure, 1 / *figure});
    }
    add(body, "h3", class_name(*all.rows[0]));
    body.push_back((compared ? ratio_chart(bars, reach) : rate_chart(bars, fastest)).front());
  }
}

void add_roofline(Xml& body, const std::vector<BenchRow>& rows, Figure bandwidth) {
  std::vector<RooflinePoint> points;
  for (const BenchRow& row : rows) {
    const double rate = row.tflops().value_or(0);
    if (rate <= 0) continue;
    points.push_back({class_name(row), describe(row), 1000 * rate / row.gbps().value_or(1), rate,
                      row.ratio() ? Figure(rate / row.ratio().value_or(1)) : std::nullopt});
  }
  if (points.empty()) return;
  add_section(body, "Roofline", "Each operand counts as moved once.");
  body.push_back(roofline_chart(points, bandwidth).front());
}

void add_rows(Xml& table, const std::vector<BenchRow>& rows) {
  for (const BenchRow& row : rows) {
    const Outcome& outcome = row.outcome;
    Cell kernel{"kernel", row.run.plans.empty() ? "" : row.run.label()};
    if (!outcome.good())
      kernel = {"kernel", fmt::format("{}: {}", disposition_name(outcome.disposition), outcome.reason), "bad"};
    add_row(table, {{"class", class_name(row)},
                    {"name", row.suite.name},
                    {"M×N×K", shape_text(row.suite.workload)},
                    number("µs", row.microseconds, 2),
                    number("baseline µs", row.baseline_microseconds, 2),
                    speed_up("speed-up", row.ratio()),
                    number("TFLOP/s", row.tflops(), 1),
                    number("GB/s", row.gbps()),
                    kernel});
  }
}

}  // namespace

std::string bench_page(const std::vector<BenchRow>& rows, const BenchSetting& setting) {
  const std::string title = "raddle bench: " + setting.suite;
  Xml document;
  Xml& html = add(document, "html", "", {{"lang", "en"}});
  Xml& head = add(html, "head");
  add(head, "meta", "", {{"charset", "utf-8"}});
  add(head, "meta", "", {{"name", "viewport"}, {"content", "width=device-width"}});
  add(head, "title", title);
  add(head, "style", fmt::format(kStyle, kInk, kRule, kGood, kBad));
  Xml& body = add(html, "body");
  add(body, "h1", title);
  for (const std::string& note : setting.notes) add(body, "p", note);
  const auto faults = std::ranges::count_if(rows, [](const BenchRow& row) { return !row.outcome.good(); });
  if (faults > 0) add(body, "p", fmt::format("{} of {} rows did not pass.", faults, rows.size()), {{"class", "bad"}});

  const bool compared = std::ranges::any_of(rows, [](const BenchRow& row) { return row.ratio().has_value(); });
  if (compared) {
    add_section(body, "Speed-ups",
                "The baseline's time over raddle's. Bars to the left are losses. Each class has its own scale.");
    add_summary(add_table(body), by_class_and_pass(rows));
  } else {
    add_section(body, "Rates", "There is no baseline, so there are no speed-ups.");
  }
  add_bars(body, rows, compared);
  add_roofline(body, rows, setting.bandwidth);
  add(body, "h2", "Rows");
  add_rows(add_table(body), rows);
  return "<!DOCTYPE html>\n" + markup(document);
}

}  // namespace raddle::detail::cli
