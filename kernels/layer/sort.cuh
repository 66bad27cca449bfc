// A stable sort of a layer's pairs by expert, in one launch and with no atomics. A block takes an expert and reads all
// the ids twice: to count those that come before its own, and to place its own.
//
// Contract: any ids are safe. Those of no expert here come last.
#pragma once

#include "kernels/geometry.cuh"
#include "kernels/layer/reals.cuh"

namespace raddle::detail {

/// Each warp takes a run of the pairs.
template <const KernelConfig& Config>
class Sort {
 public:
  RADDLE_DEVICE explicit Sort(const SortParams& params) : params_(params), sorted_(params.sorted) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    for (int expert = arch::block_index(); expert <= sorted_.experts; expert += arch::block_count()) place(expert);
  }

 private:
  static constexpr int kWarps = kSortThreads / kWarpSize;
  static constexpr int kInFlight = 8;

  /// Calls `visit` in all lanes, with each pair of the warp's run and its expert. Past the run's end, that is -1.
  template <class Visit>
  RADDLE_DEVICE void for_each_pair(Visit visit) const {
    const i64 length = round_up<i64>(ceil_div(sorted_.pairs, kWarps), kWarpSize * kInFlight);
    const i64 begin = arch::thread_index() / kWarpSize * length;
    RADDLE_NO_UNROLL
    for (i64 first = begin; first < smaller<i64>(begin + length, sorted_.pairs); first += kWarpSize * kInFlight) {
      const auto pair = [&](int i) {
        return static_cast<u32>(first + i * kWarpSize + arch::thread_index() % kWarpSize);
      };
      int experts[kInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        experts[i] = pair(i) < static_cast<u32>(sorted_.pairs) ? expert_of(pair(i)) : -1;
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i) visit(static_cast<int>(pair(i)), experts[i]);
    }
  }

  [[nodiscard]] RADDLE_DEVICE int expert_of(u32 pair) const {
    const TileOrigin place = place_of_pair(sorted_, static_cast<int>(pair));
    const i64 id = read_integer(params_.ids, static_cast<int>(place.row), static_cast<int>(place.column));
    return id >= 0 && id < sorted_.experts ? static_cast<int>(id) : sorted_.experts;
  }

  RADDLE_DEVICE void place(int expert) const {
    const int warp = arch::thread_index() / kWarpSize;
    const int lane = arch::thread_index() % kWarpSize;
    Vector<int, 2> counts{};  // of earlier experts, and of this one
    for_each_pair([&](int /*pair*/, int found) {
      counts[0] += found >= 0 && found < expert ? 1 : 0;
      counts[1] += found == expert ? 1 : 0;
    });
    counts = {sum_of_lanes(counts[0]), sum_of_lanes(counts[1])};
    if (lane == 0) arch::store_shared(arch::shared_base() + static_cast<u32>(warp) * 8, counts);
    arch::sync_block();
    static_assert(kWarps == kWarpSize);
    counts = arch::load_shared<Vector<int, 2>>(arch::shared_base() + static_cast<u32>(lane) * 8);
    arch::sync_block();
    int row = sum_of_lanes(counts[0] + (lane < warp ? counts[1] : 0));
    const int end = sum_of_lanes(counts[0] + counts[1]);
    if (arch::thread_index() == 0 && expert < sorted_.experts) arch::store_global(sorted_.ends + expert, end);

    for_each_pair([&](int pair, int found) {
      const u32 matches = arch::ballot(found == expert);
      if (found == expert) write(pair, row + arch::count_bits(matches & ((1U << lane) - 1)), expert < sorted_.experts);
      row += arch::count_bits(matches);
    });
  }

  RADDLE_DEVICE void write(int pair, int row, bool is_here) const {
    const TileOrigin place = place_of_pair(sorted_, pair);
    arch::store_global(sorted_.row_of_pair + pair, is_here ? row : -1);
    arch::store_global(sorted_.token_of_row + row, is_here ? static_cast<int>(place.row) : -1);
    const float weight = read_real(params_.weights, place);
    arch::store_global(sorted_.weights + row, weight);
    if (params_.factors.matrix.data == nullptr) return;
    write_real(params_.factors, {static_cast<u32>(row), 0}, weight);
    write_real(params_.factors, {static_cast<u32>(row), 1}, 1);
  }

  const SortParams& params_;
  const SortedPairs& sorted_;
};

}  // namespace raddle::detail
