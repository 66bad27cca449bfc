#include "cli/commands/bench_report.hpp"
#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

constexpr char kStyle[] = R"(
body {{ font: 14px/1.5 Helvetica, Arial, sans-serif; color: {}; background: white; max-width: 920px; margin: 32px auto;
        padding: 0 16px; overflow-wrap: anywhere }}
h1 {{ font-size: 24px }} h2 {{ font-size: 18px; margin: 36px 0 4px }} h3 {{ font-size: 14px; margin: 16px 0 0 }}
p {{ margin: 2px 0 }} body > svg {{ max-width: 100%; height: auto }} td svg {{ display: block }} div {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; white-space: nowrap }}
tr {{ border-bottom: 1px solid {} }} th, td {{ padding: 3px 16px 3px 0; text-align: left }} .number {{ text-align: right }}
.bad {{ color: {}; font-weight: bold }}
)";

/// The first row brings the headings.
Xml& add_row(Xml& table, const std::vector<Field>& fields) {
  const auto add_cells = [&](const char* tag, auto Field::*text) -> Xml& {
    Xml& row = add(table, "tr");
    for (const Field& field : fields) add(row, tag, field.*text, {{"class", field.width > 0 ? "number" : ""}});
    return row;
  };
  if (table.empty()) add_cells("th", &Field::heading);
  return add_cells("td", &Field::text);
}

std::string class_name(const BenchRow& row) {
  return row.suite.pass.empty() ? row.suite.group : fmt::format("{}, {}", row.suite.group, row.suite.pass);
}

/// Speed-ups are on a log scale of the class's own, so that another's large wins do not shrink its losses. Without a
/// `fastest` rate, the bars are those.
void add_class(Xml& body, const BenchClass& rows, std::optional<double> fastest) {
  constexpr double kWidth = 200;
  double reach = std::log(1.5);  // at least, so that noise does not look large
  for (const BenchRow* row : rows) reach = std::fmax(reach, std::abs(std::log(row->ratio())));
  add(body, "h3", class_name(*rows[0]));
  for (Xml& table = add(add(body, "div"), "table"); const BenchRow* row : rows) {
    const double origin = fastest ? 0 : kWidth / 2;
    const double rate = row->suite.workload.is_move() ? row->gbps() : row->tflops();
    const double length = fastest ? kWidth * rate / *fastest : origin * std::log(row->ratio()) / reach;
    Svg bar;
    bar.line({origin, 0}, {origin, 18}, kInk);
    if (!std::isnan(length))
      bar.box({origin + std::min(length, 0.0), 2, std::abs(length), 14}, {length < 0 ? kBad : kGood}, row->suite.name);
    std::vector<Field> fields = row->fields("µs");
    if (!row->outcome.good()) fields.back().text += ": " + row->outcome.reason;
    fields.insert(fields.begin() + 1, {{"M×N×K", -1, shape_text(row->suite.workload)}, {"", -1, ""}});
    Xml& cells = set(add_row(table, fields), {{"class", row->outcome.good() ? "" : "bad"}});
    std::next(cells.begin(), 2)->second.push_back(bar.finish(kWidth, 18, row->suite.name).front());
  }
}

}  // namespace

std::string bench_page(const std::vector<BenchRow>& rows, const std::string& title,
                       const std::vector<std::string>& notes, double bandwidth) {
  Xml document;
  Xml& html = add(document, "html", "", {{"lang", "en"}});
  Xml& head = add(html, "head");
  add(head, "meta", "", {{"charset", "utf-8"}});
  add(head, "meta", "", {{"name", "viewport"}, {"content", "width=device-width"}});
  add(head, "title", title);
  add(head, "style", fmt::format(kStyle, kInk, kRule, kBad));
  Xml& body = add(html, "body");
  add(body, "h1", title);
  for (const std::string& note : notes) add(body, "p", note);
  const auto faults = std::ranges::count_if(rows, [](const BenchRow& row) { return !row.outcome.good(); });
  if (faults > 0) add(body, "p", fmt::format("{} of {} rows did not pass.", faults, rows.size()), {{"class", "bad"}});

  std::vector<RooflinePoint> points;
  double fastest = 0;
  for (const BenchRow& row : rows) {
    fastest = std::fmax(fastest, row.suite.workload.is_move() ? row.gbps() : row.tflops());
    if (!(row.tflops() > 0)) continue;
    const std::string tip =
        fmt::format("{}: {}, {:.2f} µs", row.suite.name, shape_text(row.suite.workload), row.microseconds);
    points.push_back(
        {class_name(row), tip, 1000 * row.tflops() / row.gbps(), row.tflops(), row.tflops() / row.ratio()});
  }
  const bool compared = std::ranges::any_of(rows, [](const BenchRow& row) { return row.ratio() > 0; });
  add(body, "h2", compared ? "Speed-ups" : "Rates");
  add(body, "p",
      compared ? "The baseline's time over raddle's. Bars to the left are losses. Each class has its own log scale."
               : "There is no baseline, so there are no speed-ups.");
  const std::vector<BenchClass> classes = by_class_and_pass(rows);
  for (Xml& table = add(add(body, "div"), "table"); const BenchClass& each : classes)
    add_row(table, summary_of(each, compared));
  for (const BenchClass& each : classes) add_class(body, each, compared ? std::nullopt : std::optional(fastest));
  if (!points.empty()) {
    add(body, "h2", "Roofline");
    add(body, "p", "Each operand counts as moved once.");
    body.push_back(roofline_chart(points, bandwidth).front());
  }
  return "<!DOCTYPE html>\n" + markup(document);
}

}  // namespace raddle::detail::cli
