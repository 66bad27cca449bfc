#include "cli/pictures/svg.hpp"

#include <cmath>
#include <numbers>

#include "cli/output/markup.hpp"

namespace raddle::detail::cli {

void Svg::box(const Box& box, const Paint& paint, std::string_view tip) {
  shape("rect", fmt::format(R"(x="{:g}" y="{:g}" width="{:g}" height="{:g}")", box.x, box.y, box.width, box.height),
        paint, tip);
}

void Svg::dot(Point centre, double radius, const Paint& paint, std::string_view tip) {
  shape("circle", fmt::format(R"(cx="{:g}" cy="{:g}" r="{:g}")", centre.x, centre.y, radius), paint, tip);
}

void Svg::line(Point from, Point to, std::string_view colour, double width) {
  shape("line", fmt::format(R"(x1="{:g}" y1="{:g}" x2="{:g}" y2="{:g}")", from.x, from.y, to.x, to.y),
        {"none", colour, width}, "");
}

void Svg::text(Point at, std::string_view text, const Font& font) {
  constexpr const char* kAnchors[] = {"start", "middle", "end"};
  // The pointer must reach the shape below, for its tip.
  add_line(body_,
           R"(<text x="{:g}" y="{:g}" text-anchor="{}" font-size="{:g}" fill="{}"{} pointer-events="none">{}</text>)",
           at.x, at.y + 0.35 * font.size, kAnchors[static_cast<int>(font.anchor)], font.size, font.colour,
           font.bold ? R"( font-weight="bold")" : "", escaped(text));
}

void Svg::shape(std::string_view element, std::string_view place, const Paint& paint, std::string_view tip) {
  const std::string stroke = paint.stroke == "none"
                                 ? ""
                                 : fmt::format(R"( stroke="{}" stroke-width="{:g}")", paint.stroke, paint.stroke_width);
  const std::string end = tip.empty() ? "/>" : fmt::format("><title>{}</title></{}>", escaped(tip), element);
  add_line(body_, R"(<{} {} fill="{}"{}{})", element, place, paint.fill, stroke, end);
}

std::string Svg::document(double width, double height, std::string_view label) const {
  std::string head;
  add_line(head,
           R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" )"
           R"(font-family="Helvetica, Arial, sans-serif" role="img" aria-label="{2}">)",
           width, height, escaped(label));
  add_line(head, R"(<rect width="100%" height="100%" fill="white"/>)");
  return head + body_ + "</svg>\n";
}

std::string pale_colour(double turn) {
  const auto channel = [turn](double peak) {
    return std::lround(205 + 48 * std::cos(2 * std::numbers::pi * (turn - peak)));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(5 / 12.0), channel(0.75), channel(1 / 12.0));
}

}  // namespace raddle::detail::cli
