// Layouts as text.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "src/layout/value.hpp"

namespace raddle::detail::layout {

std::string to_string(const IntTuple& t);        // (4,(2,3))
std::string to_string(const Layout& l);          // (4,3):(3,1)
std::string to_string(const Tiler& tiler);       // (4:1,3:2)
std::string to_string(const Swizzle& s);         // swizzle(3,4,3)
std::string to_string(const SwizzledLayout& l);  // swizzle(3,4,3) o (8,128):(128,1)
std::string to_string(const Slice& s);           // (4):(3) + 2
std::string to_string(const Value& value);

// Mode 0 runs down and the other modes across. A layout of one mode is one row.
struct OffsetGrid {
  Int rows;
  Int columns;
  std::function<Int(Int row, Int column)> at;
};

// Absent if the value is no layout.
std::optional<OffsetGrid> offset_grid(const Value& value);

inline constexpr Int kMaxTableRows = 64;
inline constexpr Int kMaxTableColumns = 64;

// That grid as lines of text. Empty if there is none, or if it is larger than the limits above.
std::string offset_table(const Value& value);

}  // namespace raddle::detail::layout
