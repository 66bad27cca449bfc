// A stable sort of a layer's pairs by expert, in one launch and with no atomics. A block takes an expert and reads all
// the ids twice: to count those that come before its own, and to place its own.
//
// Contract: any ids are safe. Those of no expert here come last.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/moe_sort/params.cuh"

namespace raddle::detail {

/// Each warp takes a run of the pairs.
class Sort {
 public:
  RADDLE_DEVICE explicit Sort(const SortParams& params) : params_(params), sorted_(params.sorted) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    for (int expert = arch::block_index(); expert <= sorted_.experts; expert += arch::block_count()) {
      if (params_.ids.wide) {
        place<u64>(expert);
      } else {
        place<u32>(expert);
      }
    }
  }

 private:
  static constexpr int kWarps = kSortThreads / kWarpSize;
  static constexpr int kInFlight = 8;

  /// Calls `visit` in all lanes, with each pair of the warp's run and its expert. Past the run's end, that is -1.
  template <class Id, class Visit>
  RADDLE_DEVICE void for_each_pair(Visit visit) const {
    const auto pairs = static_cast<u32>(sorted_.pairs);
    const u32 length = round_up<u32>(ceil_div<u32>(pairs, kWarps), kWarpSize * kInFlight);
    const u32 begin = static_cast<u32>(arch::thread_index() / kWarpSize) * length;
    RADDLE_NO_UNROLL
    for (u32 first = begin; first < min(begin + length, pairs); first += kWarpSize * kInFlight) {
      const auto pair = [&](int i) {
        return first + static_cast<u32>(i * kWarpSize + arch::thread_index() % kWarpSize);
      };
      // No branch may part these loads, or each would wait for the one before.
      Id ids[kInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const TileOrigin place = place_of_pair(sorted_, static_cast<int>(min(pair(i), pairs - 1)));
        ids[i] = arch::load_global(element_at<const Id>(params_.ids.matrix, place));
      }
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        // Unsigned, so that negative ids are large too.
        const auto expert = static_cast<int>(min(ids[i], static_cast<Id>(sorted_.experts)));
        visit(static_cast<int>(pair(i)), pair(i) < pairs ? expert : -1);
      }
    }
  }

  template <class Id>
  RADDLE_DEVICE void place(int expert) const {
    const int warp = arch::thread_index() / kWarpSize;
    const int lane = arch::thread_index() % kWarpSize;
    Vector<int, 2> counts{};  // of earlier experts, and of this one
    for_each_pair<Id>([&](int /*pair*/, int found) {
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

    for_each_pair<Id>([&](int pair, int found) {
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
