// Reads the NamedTuples of raddle.torch._calls by their fields' names.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <algorithm>

#include "python/native/module.hpp"

namespace raddle::detail::python {

template <std::size_t Size>
struct FieldName {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr FieldName(const char (&name)[Size]) { std::copy_n(name, Size, text); }
  char text[Size]{};
};

/// The name is interned once, so a field costs little more than a tuple's item.
template <FieldName kName, class T = nb::object>
T field(nb::handle structure) {
  static const nb::handle kKey = PyUnicode_InternFromString(kName.text);
  if constexpr (std::is_same_v<T, nb::object>) {
    return nb::getattr(structure, kKey);
  } else {
    return nb::cast<T>(nb::getattr(structure, kKey));
  }
}

}  // namespace raddle::detail::python
