// How much of a kernel's traffic misses the L2 cache. That depends on which blocks run together.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "kernels/lib/base.cuh"

namespace raddle::detail::sim {

inline constexpr u32 kSectorBytes = 32;
inline constexpr u32 kSectorsPerLine = 4;

struct LineAccess {
  u64 line;
  u32 sectors;  // a bit for each
  bool writes;
};

/// Each block's accesses to global memory, in order.
using Traces = std::map<int, std::vector<LineAccess>>;

void append(std::vector<LineAccess>& trace, u64 sector, bool writes);

/// Replays the traces with `resident_blocks` running at one pace, and each next block starting as one ends. The cache
/// starts empty, and evicts the line that was used least recently.
std::int64_t dram_read_bytes(const Traces& traces, int resident_blocks, std::int64_t l2_bytes);

}  // namespace raddle::detail::sim
