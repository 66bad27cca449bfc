// The checks that every public function makes of its views and its options. Each throws an Error with the
// argument, its value and the rule, and allocates nothing otherwise.
#pragma once

#include <string>
#include <string_view>

#include "src/core/names.hpp"
#include "src/core/overlap.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {

/// Neither fp8 nor f64 counts.
constexpr bool is_float(DType type) { return type == DType::f16 || type == DType::bf16 || type == DType::f32; }

/// As "4x128".
std::string shape_of(const ConstView& view);

template <class Enum>
void check_enum(Name name, Enum value) {
  if (static_cast<std::size_t>(value) >= names<Enum>().size()) {
    refuse("{} is {}, but it must be one of its enumeration's {} values", name, static_cast<int>(value),
           names<Enum>().size());
  }
}

void check_options(const Options& options);

/// What concerns one view alone, of any rank. `device` is that of the operand named `other`.
void check_view(Name name, const ConstView& view, Device device, Name other);

/// Of a valid view with at most three axes, which are read from the last: columns, rows, batch.
Matrix matrix_of(const ConstView& view);

/// check_view() for a matrix or a batch.
Matrix checked_matrix(Name name, const ConstView& view, Device device, int least_rank = 2, Name other = "D");

}  // namespace raddle::detail
