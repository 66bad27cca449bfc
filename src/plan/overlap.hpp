// Whether strided matrices share memory.
#pragma once

#include <cstdint>
#include <optional>

#include "src/plan/problem.hpp"

namespace raddle::detail {

enum class Overlap : unsigned char { no, yes, undecided };

/// The bytes from `below` under a matrix's first element up to, but without, `above` over it.
struct Reach {
  std::int64_t below = 0;
  std::int64_t above = 0;
};

/// Nothing if the two together pass 63 bits. The functions below take only matrices that have a reach.
std::optional<Reach> reach_of(const Matrix& matrix);

/// A matrix and the address of its first element.
struct Footprint {
  Footprint(const void* first, const Matrix& shape);

  Matrix matrix;
  std::uintptr_t address;
  Reach reach;
};

/// `bytes` bytes in a row.
Footprint byte_range(const void* first, std::int64_t bytes);

/// Whether any byte belongs to both. The general question is NP-hard: a search that runs too long is `undecided`.
Overlap overlap(const Footprint& one, const Footprint& other);

/// Whether two indices name one element.
Overlap self_overlap(const Matrix& matrix);

}  // namespace raddle::detail
