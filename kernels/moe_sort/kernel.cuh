// A stable counting sort of a layer's pairs by expert, with no atomics. A block takes a chunk of the pairs, and each
// warp a run of those. With several chunks, a first launch only counts.
//
// Contract: any ids are safe. Those of no expert here come last.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/lib/tile/block_scan.cuh"
#include "kernels/moe_sort/params.cuh"

namespace raddle::detail {

/// Each thread has a bin, which is one expert of a window of them. Each warp has a counter for each bin.
class Sort {
 public:
  RADDLE_DEVICE explicit Sort(const SortParams& params) : params_(params), sorted_(params.sorted) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    for (int chunk = arch::block_index(); chunk < params_.chunks; chunk += arch::block_count()) {
      Tally first{};
      for (int window = 0; window <= sorted_.experts; window += kSortThreads) first = sort(chunk, window, first);
    }
  }

 private:
  /// Tiles of rows for each table, and then rows.
  using Tally = Vector<int, kSortTables + 1>;

  static constexpr int kInFlight = 4;
  static constexpr int kCountsInFlight = 32;

  static RADDLE_DEVICE int warp() { return arch::thread_index() / kWarpSize; }
  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }

  static RADDLE_DEVICE SharedAddress counter(int warp, int bin) {
    return arch::shared_base() + static_cast<u32>(warp * kSortThreads + bin) * 4;
  }

  /// The chunk's pairs of the experts from `window` on, which start at `first`. Returns where they end.
  [[nodiscard]] RADDLE_DEVICE Tally sort(int chunk, int window, Tally first) const {
    const int bin = arch::thread_index();
    const int expert = window + bin;
    for (int each = lane(); each < kSortThreads; each += kWarpSize) arch::store_shared(counter(warp(), each), 0);
    arch::sync_warp();
    for_each_pair<false>(chunk, window, [](int /*pair*/, int /*expert*/, int /*row*/, float /*weight*/) {});
    arch::sync_block();

    int counts[kSortWarps];
    int own = 0;
    RADDLE_UNROLL
    for (int each = 0; each < kSortWarps; ++each) own += counts[each] = arch::load_shared<int>(counter(each, bin));
    if (params_.only_counts) {
      if (expert <= sorted_.experts) arch::store_global(count_of(chunk, expert), own);
      arch::sync_block();
      return {};
    }

    const auto [earlier, all] = params_.chunks == 1 ? Totals<int>{0, own} : over_chunks(chunk, expert);
    Tally tally{};
    RADDLE_UNROLL
    for (int i = 0; i < kSortTables; ++i)
      tally[i] = all > 0 && expert < sorted_.experts ? (all - 1) / params_.tables[i].tile_rows + 1 : 0;
    tally[kSortTables] = all;
    const Totals<Tally> totals = block_scan<kSortWarps>(
        tally, Tally{}, [](Tally a, Tally b) { return sum(a, b); }, counter(kSortWarps, 0));
    const Tally before = sum(first, totals.before);
    if (chunk == 0 && expert <= sorted_.experts) write_expert(expert, before, all);
    int row = before[kSortTables];
    row += earlier;
    RADDLE_UNROLL
    for (int each = 0; each < kSortWarps; row += counts[each++]) arch::store_shared(counter(each, bin), row);
    arch::sync_block();
    for_each_pair<true>(chunk, window, [&](int pair, int found, int its_row, float weight) {
      write(pair, its_row, weight, found < sorted_.experts);
    });
    arch::sync_block();
    return sum(first, totals.all);
  }

  /// Calls `visit` with each of the window's pairs in the warp's run, its expert, the value that it takes from that
  /// expert's counter, and its weight if it `Weighs`.
  template <bool Weighs, class Visit>
  RADDLE_DEVICE void for_each_pair(int chunk, int window, Visit visit) const {
    const u32 length = params_.chunk_pairs / kSortWarps;
    const u32 begin = static_cast<u32>(chunk * kSortWarps + warp()) * length;
    const u32 end = min(begin + length, static_cast<u32>(sorted_.pairs));
    RADDLE_NO_UNROLL
    for (u32 first = begin; first < end; first += kWarpSize * kInFlight) {
      const auto pair = [&](int i) { return first + static_cast<u32>(i * kWarpSize + lane()); };
      const auto place = [&](int i) { return place_of_pair(sorted_.choices, static_cast<int>(min(pair(i), end - 1))); };
      int experts[kInFlight];
      float weights[kInFlight]{};
      read_experts<kInFlight>(params_.ids, sorted_.experts, place, experts);
      if constexpr (Weighs) read_reals<kInFlight>(params_.weights, place, weights);
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + static_cast<u32>(i * kWarpSize) >= end) break;
        const bool counts = pair(i) < end && static_cast<u32>(experts[i] - window) < kSortThreads;
        const int row = take_from_counter(counts ? experts[i] - window : -1);
        if (counts) visit(static_cast<int>(pair(i)), experts[i], row, weights[i]);
      }
    }
  }

  /// The lanes of one bin take successive values, in order. A negative bin is none.
  static RADDLE_DEVICE int take_from_counter(int bin) {
    const u32 peers = arch::match_lanes(bin);
    const int rank = arch::count_bits(peers & ((1U << lane()) - 1));
    const int first = bin < 0 ? 0 : arch::load_shared<int>(counter(warp(), bin));
    arch::sync_warp();
    if (bin >= 0 && rank == 0) arch::store_shared(counter(warp(), bin), first + arch::count_bits(peers));
    arch::sync_warp();
    return first + rank;
  }

  [[nodiscard]] RADDLE_DEVICE int* count_of(int chunk, int expert) const {
    return params_.counts + (chunk * (sorted_.experts + 1) + expert);
  }

  [[nodiscard]] RADDLE_DEVICE Totals<int> over_chunks(int chunk, int expert) const {
    Totals<int> totals{};
    for (int first = 0; expert <= sorted_.experts && first < params_.chunks; first += kCountsInFlight) {
      int counts[kCountsInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kCountsInFlight; ++i)
        counts[i] = first + i < params_.chunks ? arch::load_global(count_of(first + i, expert)) : 0;
      RADDLE_UNROLL
      for (int i = 0; i < kCountsInFlight; ++i)
        totals = {totals.before + (first + i < chunk ? counts[i] : 0), totals.all + counts[i]};
    }
    return totals;
  }

  static RADDLE_DEVICE Tally sum(Tally a, Tally b) {
    RADDLE_UNROLL
    for (int i = 0; i <= kSortTables; ++i) a[i] += b[i];
    return a;
  }

  /// The bin of no expert ends the tables.
  RADDLE_DEVICE void write_expert(int expert, Tally before, int rows) const {
    const bool exists = expert < sorted_.experts;
    const int begin = before[kSortTables];
    const int end = exists ? begin + rows : begin;
    if (exists) arch::store_global(sorted_.ends + expert, end);
    RADDLE_UNROLL
    for (int i = 0; i < kSortTables; ++i) {
      const SortTable& each = params_.tables[i];
      if (each.table.entries == nullptr) break;
      const auto ticket = static_cast<u32>(min<i64>(i64{before[i]} * each.tiles_across, 0x7fffffff));
      arch::store_global(each.table.entries + expert, GroupEntry{ticket, exists ? expert : kEndOfTable,
                                                                 static_cast<u32>(begin), static_cast<u32>(end)});
      if (!exists) arch::store_global(each.table.tickets_taken, u64{0});
    }
  }

  RADDLE_DEVICE void write(int pair, int row, float weight, bool is_here) const {
    arch::store_global(sorted_.row_of_pair + pair, is_here ? row : -1);
    arch::store_global(sorted_.token_of_row + row, is_here ? pair / sorted_.choices : -1);
    arch::store_global(sorted_.weights + row, weight);
    if (params_.factors.matrix.data == nullptr) return;
    write_real(params_.factors, {static_cast<u32>(row), 0}, weight);
    write_real(params_.factors, {static_cast<u32>(row), 1}, 1);
  }

  const SortParams& params_;
  const SortedPairs& sorted_;
};

}  // namespace raddle::detail
