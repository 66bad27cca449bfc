// A drawing, in pixels from its top left corner.
#pragma once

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
  std::string_view stroke = "none";
  double stroke_width = 1;
};

enum class Anchor : unsigned char { start, middle, end };

struct Font {
  Anchor anchor = Anchor::start;
  double size = 12;
  std::string_view colour = kInk;
  bool bold = false;
};

class Svg {
 public:
  Svg() { add(root_, "rect", "", {{"width", "100%"}, {"height", "100%"}, {"fill", "white"}}); }

  /// A `tip` shows when the pointer rests on the shape.
  void box(const Box& box, const Paint& paint, std::string_view tip = "");
  void dot(Point centre, double radius, const Paint& paint, std::string_view tip = "");
  void line(Point from, Point to, std::string_view colour, double width = 1);
  /// `at.y` is the middle of the letters.
  void text(Point at, std::string_view text, const Font& font = {});

  /// A document of one element, which can also stand inside HTML. Nothing can be drawn afterwards.
  Xml finish(double width, double height, std::string_view label);

 private:
  void shape(const char* tag, Attributes place, const Paint& paint, std::string_view tip);

  Xml root_;
};

/// A little more than the width of this many digits.
inline double text_width(std::size_t letters, double size) { return 0.62 * size * static_cast<double>(letters); }

/// A pale colour, on which ink can be read. `turn` goes round the hues from 0 to 1.
std::string pale_colour(double turn);

}  // namespace raddle::detail::cli
