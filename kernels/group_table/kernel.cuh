// The first kernel of a grouped GEMM: one block reads the groups' numbers, clamps them, and gives each group its
// range of tickets.
//
// Contract: the table has an entry for each group, two more if it covers the rest (for the rows before and after them),
// and one that ends it. Any numbers are safe.
#pragma once

#include "kernels/group_table/params.cuh"
#include "kernels/lib/tile/block_scan.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// Each thread takes a run of groups, and walks it once for each total that the next walk needs.
class Table {
 public:
  RADDLE_DEVICE explicit Table(const TableParams& params)
      : params_(params),
        table_(params.table),
        thread_(arch::thread_index()),
        first_(min(thread_ * ceil_div(params.groups, kTableThreads), params.groups)),
        last_(min(first_ + ceil_div(params.groups, kTableThreads), params.groups)),
        extent_(params.grouped == Grouped::m_grouped ? params.table.n : params.table.k) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    const bool bordered = params_.counting == Counting::borders;
    const i64 head = bordered ? read_integer(params_.numbers, 0, 0) : 0;
    i64 first_bad = head == clamped(head, 0) ? kNone : 0;

    const bool adds = params_.counting == Counting::sizes;
    const auto join = [adds](i64 a, i64 b) { return adds ? a + b : max(a, b); };
    const bool is_masked = params_.counting == Counting::masked;  // then each group starts at 0
    const Totals<i64> ends = is_masked ? Totals<i64>{} : scan(walk(0, [](int, const Group&) {}), 0, join);
    const i64 start = clamped(join(clamped(head, 0), ends.before), 0);
    const i64 end = clamped(join(clamped(head, 0), ends.all), 0);

    const bool sorts = params_.grouped == Grouped::k_grouped && params_.groups <= kMostSortedGroups;
    i64 own_tiles = 0;
    i64 own_padded = 0;
    walk(start, [&](int index, const Group& group) {
      own_tiles += group.cluster_tiles;
      own_padded += group.padded();
      if (group.bad) first_bad = min<i64>(first_bad, index + (bordered ? 1 : 0));
      if (sorts) arch::store_shared(length_address(index), static_cast<u32>(group.end - group.begin));
    });
    const auto sum = [](i64 a, i64 b) { return a + b; };
    const Totals<i64> cluster_tiles = scan(own_tiles, 0, sum);
    const i64 room = params_.padded_extent;
    i64 padded = room > 0 ? scan(own_padded, 0, sum).before : 0;

    const bool covers_rest = params_.covers_rest;
    const i64 head_tiles = covers_rest ? cluster_tiles_of(clamped(head, 0)) : 0;
    i64 ticket = head_tiles + cluster_tiles.before;
    walk(start, [&](int index, Group group) {
      if (room > 0) {
        const i64 last = padded + group.end - group.begin;
        if (last > room && last > padded) first_bad = min<i64>(first_bad, index + (bordered ? 1 : 0));
        const i64 next = padded + group.padded();
        group = {min(padded, room), min(last, room), group.cluster_tiles};
        padded = next;
      }
      // Long groups go first, so that the short ones even out the end. All of them have the same cluster tiles.
      const int place = sorts ? rank_of(index) : index;
      write(place + (covers_rest ? 1 : 0), sorts ? min(place * cluster_tiles_of(1), cluster_tiles.all) : ticket, index,
            group);
      ticket += group.cluster_tiles;
    });

    if (params_.report != nullptr) first_bad = scan(first_bad, kNone, [](i64 a, i64 b) { return min(a, b); }).all;
    if (thread_ != 0) return;
    i64 total = head_tiles + cluster_tiles.all;
    if (covers_rest) {
      write(0, 0, kNoGroup, {0, clamped(head, 0)});
      write(params_.groups + 1, total, kNoGroup, {end, extent_});
      total += cluster_tiles_of(extent_ - end);
    }
    write(table_.entry_count - 1, total, kEndOfTable, {});
    arch::store_global(table_.tickets_taken, u64{0});
    if (params_.report != nullptr)
      arch::store_global(params_.report, first_bad == kNone ? 0 : static_cast<int>(first_bad) + 1);
  }

 private:
  static constexpr i64 kNone = 0x7fffffff;

  struct Group {
    i64 begin = 0;
    i64 end = 0;
    i64 cluster_tiles = 0;
    bool bad = false;

    [[nodiscard]] constexpr i64 padded() const { return round_up<i64>(end - begin, kScaleBlock); }
  };

  static RADDLE_DEVICE SharedAddress length_address(int group) {
    return arch::shared_base() + kTableWarps * 8 + static_cast<u32>(group) * 4;
  }

  template <class Join>
  static RADDLE_DEVICE Totals<i64> scan(i64 value, i64 neutral, Join join) {
    return block_scan<kTableWarps>(value, neutral, join, arch::shared_base());
  }

  [[nodiscard]] RADDLE_DEVICE i64 clamped(i64 value, i64 least) const { return min(max(value, least), extent_); }

  [[nodiscard]] RADDLE_DEVICE i64 cluster_tiles_in(u32 m, u32 n) const {
    return i64{ceil_div(m, params_.cluster_tile_m)} * ceil_div(n, params_.cluster_tile_n);
  }

  /// Of a group of this length.
  [[nodiscard]] RADDLE_DEVICE i64 cluster_tiles_of(i64 length) const {
    if (params_.grouped == Grouped::m_grouped) return cluster_tiles_in(table_.m, static_cast<u32>(length));
    return length == 0 && params_.keeps_empty ? 0 : cluster_tiles_in(table_.m, table_.n);
  }

  /// Visits this thread's groups, the first of which starts at `position`. Returns where the last one ends.
  template <class Visit>
  RADDLE_DEVICE i64 walk(i64 position, Visit visit) const {
    RADDLE_NO_UNROLL
    for (int index = first_; index < last_; ++index) {
      if (params_.grouped == Grouped::pointer_array) {
        visit(index, copy_product(index));
        continue;
      }
      const Counting counting = params_.counting;
      const i64 number = read_integer(params_.numbers, index + (counting == Counting::borders ? 1 : 0), 0);
      const i64 begin = counting == Counting::masked ? 0 : position;
      const bool counts = counting == Counting::sizes || counting == Counting::masked;
      position = clamped(counts ? begin + clamped(number, 0) : number, begin);
      visit(index, Group{begin, position, cluster_tiles_of(position - begin),
                         number != (counts ? position - begin : position)});
    }
    return position;
  }

  [[nodiscard]] RADDLE_DEVICE Group copy_product(int index) const {
    const ScalarParam beta = params_.beta;
    const bool reads_c = (beta.address != nullptr ? arch::load_global(beta.address) : beta.value) != 0;
    const i64 shape[3] = {read_integer(params_.numbers, index, 0), read_integer(params_.numbers, index, 1),
                          read_integer(params_.numbers, index, 2)};
    bool bad = static_cast<u64>(shape[0] | shape[1] | shape[2]) > kNone;
    const bool empty = shape[0] == 0 || shape[1] == 0;
    ListEntry* const entry = table_.problems + index;
    RADDLE_UNROLL
    for (int operand = 0; operand < 4; ++operand) {
      const int column = operand == 3 && !params_.separate_c ? 2 : operand;
      const i64 address = read_integer(params_.addresses, index, column);
      const bool used = !empty && (operand < 2 ? shape[2] != 0 : operand == 2 || reads_c);
      const int bytes = operand < 2 ? params_.input_bytes : params_.output_bytes;
      bad = bad || (used && (address == 0 || (address & (bytes - 1)) != 0));
      arch::store_global(&entry->addresses[operand / 2][operand % 2], static_cast<u64>(address));
      arch::store_global(&entry->pitches[operand / 2][operand % 2], read_integer(params_.pitches, index, column));
    }
    const Vector<u32, 4> extents{static_cast<u32>(shape[0]), static_cast<u32>(shape[1]), static_cast<u32>(shape[2])};
    arch::store_global(&entry->shape, extents);
    const i64 cluster_tiles = cluster_tiles_in(extents[0], extents[1]);
    bad = bad || cluster_tiles > kNone;
    return {0, 0, bad ? 0 : cluster_tiles, bad};
  }

  /// By falling length.
  [[nodiscard]] RADDLE_DEVICE int rank_of(int index) const {
    const auto length = arch::load_shared<u32>(length_address(index));
    int rank = 0;
    for (int other = 0; other < params_.groups; ++other) {
      const auto other_length = arch::load_shared<u32>(length_address(other));
      rank += other_length > length || (other_length == length && other < index) ? 1 : 0;
    }
    return rank;
  }

  RADDLE_DEVICE void write(int place, i64 first_ticket, int group, const Group& range) const {
    arch::store_global(table_.entries + place, GroupEntry{static_cast<u32>(min(first_ticket, kNone)), group,
                                                          static_cast<u32>(range.begin), static_cast<u32>(range.end)});
  }

  const TableParams& params_;
  const GroupTable& table_;
  int thread_;
  int first_;
  int last_;
  i64 extent_;
};

}  // namespace raddle::detail
