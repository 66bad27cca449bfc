// The functions that a layout expression can call.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "src/layout/value.hpp"

namespace raddle::detail::layout {

// Throws LayoutError for an unknown name, arguments of the wrong number or kind, or an inadmissible operation.
Value call_function(std::string_view name, const std::vector<Value>& arguments);

// What "(a, b, ...)" means: an IntTuple if every item is one, and otherwise a tiler that applies by mode.
Value make_tuple_value(const std::vector<Value>& items);

// Every function's name, separated by commas.
std::string function_names();

}  // namespace raddle::detail::layout
