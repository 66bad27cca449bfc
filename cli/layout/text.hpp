// Layouts as text.
#pragma once

#include <string>

#include "cli/layout/value.hpp"

namespace raddle::detail::layout {

std::string to_string(const IntTuple& t);        // (4,(2,3))
std::string to_string(const Layout& l);          // (4,3):(3,1)
std::string to_string(const Tiler& tiler);       // (4:1,3:2)
std::string to_string(const Swizzle& s);         // swizzle(3,4,3)
std::string to_string(const SwizzledLayout& l);  // swizzle(3,4,3) o (8,128):(128,1)
std::string to_string(const Slice& s);           // (4):(3) + 2
std::string to_string(const Value& value);

inline constexpr Int kMaxTableRows = 64;
inline constexpr Int kMaxTableColumns = 64;

// Lines of offsets: mode 0 runs down and the other modes across, and a layout of one mode is one line.
// Empty if the value is no layout or the table would be larger than the limits above.
std::string offset_table(const Value& value);

}  // namespace raddle::detail::layout
