// The checks that every public function makes of its views, its options and its memory. Each throws an Error with the
// argument, its value and the rule, and allocates nothing otherwise.
#pragma once

#include <string>
#include <string_view>

#include "src/plan/names.hpp"
#include "src/plan/overlap.hpp"
#include "src/plan/refuse.hpp"

namespace raddle::detail {

inline constexpr std::int64_t kMaxExtent = INT32_MAX;

/// To plan, pointers may be null and are not checked for overlap.
enum class Purpose : unsigned char { run, plan };

/// fp8 does not count.
constexpr bool is_float(DType type) { return type == DType::f16 || type == DType::bf16 || type == DType::f32; }

/// As "4x128".
std::string shape_of(const ConstView& view);

template <class Enum>
void check_enum(std::string_view name, Enum value) {
  if (static_cast<std::size_t>(value) >= names<Enum>().size()) {
    refuse_gemm("{} is {}, but it must be one of its enumeration's {} values", name, static_cast<int>(value),
                names<Enum>().size());
  }
}

void check_options(const Options& options);

/// What concerns one view alone, of any rank. `device` is that of the operand named `other`.
void check_view(std::string_view name, const ConstView& view, Device device, std::string_view other);

/// Likewise for a matrix or a batch. Its axes are read from the last: columns, rows, batch.
Matrix checked_matrix(std::string_view name, const ConstView& view, Device device, int least_rank = 2,
                      std::string_view other = "D");

void check_pointer(std::string_view name, const void* pointer, DType type, Purpose purpose);

/// That each element of an output has an address of its own.
void check_distinct(std::string_view name, const ConstView& view);

void check_apart(std::string_view written_name, const Footprint& written, std::string_view name,
                 const Footprint& other);

/// That it is aligned, and has a size that can be worked with.
Footprint checked_workspace(const void* workspace, std::size_t bytes);

}  // namespace raddle::detail
