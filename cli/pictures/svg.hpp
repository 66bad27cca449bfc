// A drawing, in pixels from its top left corner.
#pragma once

#include <numbers>

#include "cli/output/xml.hpp"

namespace raddle::detail::cli {

inline constexpr const char* kInk = "#1c2128";
inline constexpr const char* kFaintInk = "#656d76";
inline constexpr const char* kRule = "#d8dee4";
// These two stay apart under the common kinds of colour blindness.
inline constexpr const char* kGood = "#0072b2";
inline constexpr const char* kBad = "#d55e00";

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;

  [[nodiscard]] Point centre() const { return {x + width / 2, y + height / 2}; }
};

struct Paint {
  std::string_view fill = "none";
  std::string_view stroke{};
  double stroke_width = NAN;
};

struct Font {
  const char* anchor = "start";
  double size = 11;
  std::string_view colour = kFaintInk;
  bool bold = false;
};

class Svg {
 public:
  Svg() { add(root_, "rect", "", {{"width", "100%"}, {"height", "100%"}, {"fill", "white"}}); }

  /// A `tip` shows when the pointer rests on the shape.
  void box(const Box& box, const Paint& paint, std::string_view tip = "") {
    shape("rect", {{"x", box.x}, {"y", box.y}, {"width", box.width}, {"height", box.height}}, paint, tip);
  }
  void dot(Point centre, double radius, const Paint& paint, std::string_view tip = "") {
    shape("circle", {{"cx", centre.x}, {"cy", centre.y}, {"r", radius}}, paint, tip);
  }
  void line(Point from, Point to, std::string_view colour, double width = 1) {
    shape("line", {{"x1", from.x}, {"y1", from.y}, {"x2", to.x}, {"y2", to.y}}, {"none", colour, width}, "");
  }
  /// `at.y` is the middle of the letters. The pointer reaches the shape below, for its tip.
  void text(Point at, const Text& text, const Font& font = {}) {
    Xml& element = add(root_, "text", text.text, {{"x", at.x}, {"y", at.y + 0.35 * font.size}, {"fill", font.colour}});
    set(element, {{"text-anchor", font.anchor}, {"font-size", font.size}, {"font-weight", font.bold ? "bold" : ""}});
    set(element, {{"pointer-events", "none"}});
  }

  /// A document of one element, which can also stand inside HTML. Nothing can be drawn afterwards.
  Xml finish(double width, double height, std::string_view label) {
    set(root_, {{"xmlns", "http://www.w3.org/2000/svg"}, {"width", std::rint(width)}, {"height", std::rint(height)}});
    set(root_, {{"viewBox", fmt::format("0 0 {:.0f} {:.0f}", width, height)}, {"role", "img"}, {"aria-label", label}});
    Xml document;
    add(document, "svg").swap(set(root_, {{"font-family", "Helvetica, Arial, sans-serif"}}));
    return document;
  }

 private:
  void shape(const char* tag, Attributes place, const Paint& paint, std::string_view tip) {
    Xml& element = add(root_, tag, "", place);
    set(element, {{"fill", paint.fill}, {"stroke", paint.stroke}, {"stroke-width", paint.stroke_width}});
    if (!tip.empty()) add(element, "title", tip);
  }

  Xml root_;
};

inline double real(auto number) { return static_cast<double>(number); }

/// A little more than the width of this many digits.
inline double text_width(const Text& text, double size) { return 0.62 * size * real(text.text.size()); }

/// A pale colour, on which ink can be read. `turn` goes round the hues from 0 to 1.
inline std::string pale_colour(double turn) {
  const auto channel = [=](double peak) {
    return std::lround(205 + 48 * std::cos(2 * std::numbers::pi * (turn - peak)));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(5 / 12.0), channel(0.75), channel(1 / 12.0));
}

}  // namespace raddle::detail::cli
