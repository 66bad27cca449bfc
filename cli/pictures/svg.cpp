#include "cli/pictures/svg.hpp"

#include <numbers>

namespace raddle::detail::cli {

void Svg::box(const Box& box, const Paint& paint, std::string_view tip) {
  shape("rect", {{"x", box.x}, {"y", box.y}, {"width", box.width}, {"height", box.height}}, paint, tip);
}

void Svg::dot(Point centre, double radius, const Paint& paint, std::string_view tip) {
  shape("circle", {{"cx", centre.x}, {"cy", centre.y}, {"r", radius}}, paint, tip);
}

void Svg::line(Point from, Point to, std::string_view colour, double width) {
  shape("line", {{"x1", from.x}, {"y1", from.y}, {"x2", to.x}, {"y2", to.y}}, {"none", colour, width}, "");
}

void Svg::text(Point at, std::string_view text, const Font& font) {
  constexpr const char* kAnchors[] = {"start", "middle", "end"};
  Xml& element = add(root_, "text", text, {{"x", at.x}, {"y", at.y + 0.35 * font.size}});
  set(element,
      {{"text-anchor", kAnchors[static_cast<int>(font.anchor)]}, {"font-size", font.size}, {"fill", font.colour}});
  // The pointer must reach the shape below, for its tip.
  set(element, {{"font-weight", font.bold ? "bold" : ""}, {"pointer-events", "none"}});
}

void Svg::shape(const char* tag, Attributes place, const Paint& paint, std::string_view tip) {
  Xml& element = add(root_, tag, "", place);
  set(element, {{"fill", paint.fill}});
  if (paint.stroke != "none") set(element, {{"stroke", paint.stroke}, {"stroke-width", paint.stroke_width}});
  if (!tip.empty()) add(element, "title", tip);
}

Xml Svg::finish(double width, double height, std::string_view label) {
  set(root_, {{"xmlns", "http://www.w3.org/2000/svg"}, {"width", std::rint(width)}, {"height", std::rint(height)}});
  set(root_, {{"viewBox", fmt::format("0 0 {:.0f} {:.0f}", width, height)}, {"role", "img"}, {"aria-label", label}});
  set(root_, {{"font-family", "Helvetica, Arial, sans-serif"}});
  Xml document;
  add(document, "svg").swap(root_);
  return document;
}

std::string pale_colour(double turn) {
  const auto channel = [turn](double peak) {
    return std::lround(205 + 48 * std::cos(2 * std::numbers::pi * (turn - peak)));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(5 / 12.0), channel(0.75), channel(1 / 12.0));
}

}  // namespace raddle::detail::cli
