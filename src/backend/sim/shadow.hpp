// Beside each byte of memory, the accesses that a later one could race with.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "kernels/lib/cuda/host/interface.cuh"
#include "src/backend/sim/clock.hpp"

namespace raddle::detail::sim {

constexpr bool writes(Touch how) { return how == Touch::write || how == Touch::atomic_write; }
constexpr bool is_atomic(Touch how) { return how == Touch::atomic_read || how == Touch::atomic_write; }

/// One access.
struct Stamp {
  static constexpr int kThreadBits = 13;
  static constexpr int kOriginBits = 17;

  u32 epoch = 0;  // 0 is no access
  int block = 0;
  u32 thread : kThreadBits = 0;
  u32 origin : kOriginBits = 0;  // the number of its instruction
  u32 touch : 2 = 0;

  [[nodiscard]] Touch how() const { return static_cast<Touch>(touch); }
};

class Shadow {
 public:
  /// Records an access by a thread that has seen `known`. Returns an earlier one that it races with, or a Stamp of no
  /// access. It returns a repeat only if there is no other race.
  Stamp record(u64 address, u32 bytes, Stamp now, const Clock& known);

  /// Turns the reads of these bytes by the instruction `origin` into atomic ones.
  void make_atomic(u64 address, u32 bytes, u32 origin);

  /// Whether two racing accesses are one store, made by two threads of a block. That is harmless if the value is one.
  static bool is_repeat(Stamp earlier, Stamp now) {
    return earlier.how() == Touch::write && earlier.origin == now.origin && earlier.block == now.block;
  }

 private:
  static constexpr u32 kPageBytes = 1024;

  /// Of all the reads and atomic operations that no barrier orders, a cell keeps the two whose threads are furthest
  /// apart. A barrier of a warp or a block that covers both covers the rest.
  struct Cell {
    Stamp write;
    std::array<Stamp, 2> others;

    Stamp record(Stamp now, const Clock& known);
  };

  /// A cell stands for 2^shift bytes, until an access tells them apart.
  struct Page {
    int shift = 4;
    std::vector<Cell> cells = std::vector<Cell>(kPageBytes >> shift);

    void refine(int finer);
  };

  Page& page_of(u64 address);

  std::unordered_map<u64, Page> pages_;
  std::array<std::pair<u64, Page*>, 64> recent_{};
};

}  // namespace raddle::detail::sim
