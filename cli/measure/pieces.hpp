// Loops that the host's threads share.
#pragma once

#include <algorithm>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Calls `job` with 0 to count - 1, a piece of that range to each thread at a time.
template <class Job>
void for_each_index(i64 count, i64 piece, const Job& job) {
  run_in_parallel(static_cast<std::size_t>(ceil_div(count, piece)), [&](std::size_t number) {
    const i64 first = static_cast<i64>(number) * piece;
    for (i64 index = first; index < std::min(first + piece, count); ++index) job(index);
  });
}

inline constexpr i64 kElementsInAPiece = 1 << 16;

}  // namespace raddle::detail::cli
