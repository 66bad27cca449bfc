// kernels/lib/arch/wgmma.cuh. Issuing never suspends a thread. A WGMMA holds its shared memory from its first lane's
// issue to its last warp's wait, and each lane lends it the accumulators from its own issue to its own warp's wait.
#include <algorithm>

#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/core/convert.hpp"

namespace raddle::detail::sim {
namespace {

constexpr int kRows = 64;
constexpr u32 kPoison = 0x7fa5a5a5;  // a signalling NaN, so that any arithmetic changes it

/// An operand in shared memory, by its matrix descriptor.
class Tile {
 public:
  Tile(u64 descriptor, int rows, bool mn_major)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        width_(256U >> (descriptor >> 62)),
        rows_(static_cast<u32>(rows)),
        mn_major_(mn_major) {
    if (descriptor >> 62 == 0 || (descriptor & 0x3fffc000c000c000) != 0) {
      fault("has the descriptor {:#018x}; only swizzled ones with no bit set between their fields are modelled",
            descriptor);
    }
  }

  /// Calls `visit` with the address of each chunk, its first row, and its place along K: in words if it runs along K,
  /// and in elements if it runs along the rows.
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    for (u32 row = 0; row < rows_; row += 8) {
      if (mn_major_) {
        const u32 first = start_ + 2 * row / width_ * leading_ + 2 * row % width_;
        for (u32 k = 0; k < 16; ++k) visit(swizzled(first + k / 8 * stride_ + k % 8 * width_, width_), row, k);
      } else {
        const u32 first = start_ + row / 8 * stride_;
        for (u32 i = 0; i < 16; ++i) {
          visit(swizzled(first + i / 2 * width_ + i % 2 * kChunkBytes, width_), row + i / 2, i % 2 * 4);
        }
      }
    }
  }

  /// In the order of OperandWords.
  void gather(SharedMemory& shared, u32* words) const {
    for_each_chunk([&](SharedAddress address, u32 row, u32 k) {
      const std::byte* const chunk = shared.peek(address, kChunkBytes);
      if (mn_major_) {
        u32* const target = words + (k / 2 * rows_ + row);
        const auto elements = read_as<std::array<u16, 8>>(chunk);
#pragma GCC unroll 8
        for (u32 i = 0; i < 8; ++i) target[i] = k % 2 == 0 ? elements[i] : target[i] | u32{elements[i]} << 16;
      } else {
#pragma GCC unroll 4
        for (std::size_t i = 0; i < 4; ++i) words[(k + i) * rows_ + row] = read_as<u32>(chunk + 4 * i);
      }
    });
  }

 private:
  static u32 field(u64 descriptor, int first_bit) { return static_cast<u32>(descriptor >> first_bit & 0x3fff) << 4; }

  u32 start_;
  u32 leading_;
  u32 stride_;
  u32 width_;
  u32 rows_;
  bool mn_major_;
};

Tile a_tile(const Wgmma& instruction) { return {instruction.a, kRows, instruction.transpose_a}; }
Tile b_tile(const Wgmma& instruction) { return {instruction.b, instruction.n, instruction.transpose_b}; }

/// Calls `visit` with the address of each chunk of shared memory that the instruction reads.
template <class Visit>
void for_each_read(const Wgmma& instruction, Visit visit) {
  const auto each = [&](SharedAddress address, u32 /*row*/, u32 /*k*/) { visit(address); };
  if (!instruction.a_in_registers) a_tile(instruction).for_each_chunk(each);
  b_tile(instruction).for_each_chunk(each);
}

/// The copy of a register of the fragment of A that the thread at `place` holds.
u32& a_word(WgmmaInFlight& work, std::size_t place, std::size_t index) {
  return work.a[(index / 2 * 4 + place % 4) * kRows + place / kWarpSize * 16 + place % kWarpSize / 4 + index % 2 * 8];
}

void check_a_is_unchanged(WgmmaInFlight& work, std::size_t warp) {
  for (std::size_t place = warp * kWarpSize; place < (warp + 1) * kWarpSize; ++place) {
    for (std::size_t index = 0; index < 4; ++index) {
      if (work.a_lanes[place][index] == a_word(work, place, index)) continue;
      fault("finds that lane {} changed its fragment of A while the batch of the wgmma at {} was in flight",
            place % kWarpSize, line_of(*running_thread, work.acc->site));
    }
  }
}

std::size_t place_in_group(const Thread& thread) {
  return static_cast<std::size_t>(thread.actor.thread) % kWarpgroupSize;
}

Warpgroup& group_of(const Thread& thread) {
  return thread.block->warpgroups[static_cast<std::size_t>(thread.actor.thread) / kWarpgroupSize];
}

/// Calls `visit` with each sum of the thread at `place` and the warpgroup's copy of it.
template <class Visit>
void for_each_sum(LentAcc& acc, std::size_t place, Visit visit) {
  auto* own = static_cast<u32*>(acc.lanes[place]);
  u32* lent = &acc.values[place % 4 * 2 * kRows + place / kWarpSize * 16 + place % kWarpSize / 4];
  for (int column = 0; column < acc.n; column += 8, own += 4, lent += 8L * kRows) {
    visit(own[0], lent[0]);
    visit(own[1], lent[kRows]);
    visit(own[2], lent[8]);
    visit(own[3], lent[kRows + 8]);
  }
}

void lend(Thread& thread, LentAcc& acc, void* own) {
  const std::size_t place = place_in_group(thread);
  if (acc.lanes[place] != nullptr) fault("has other sums than the rest of its warpgroup");
  if (!thread.wgmma_fenced) fault("has no wgmma_fence() between it and the thread's own use of its sums");
  acc.lanes[place] = own;
  ++acc.lenders;
  for_each_sum(acc, place, [](u32& mine, u32& lent) { lent = std::exchange(mine, kPoison); });
}

void give_back(Thread& thread, LentAcc& acc, std::size_t place) {
  u32 changes = 0;
  for_each_sum(acc, place, [&](u32& mine, u32 lent) { changes |= std::exchange(mine, lent) ^ kPoison; });
  if (changes != 0) {
    fault("finds that lane {} changed an accumulator while the batch of the wgmma at {} was in flight",
          place % kWarpSize, line_of(thread, acc.site));
  }
  acc.lanes[place] = nullptr;
  --acc.lenders;
  thread.warp->lanes[place % kWarpSize].wgmma_fenced = false;
}

/// Those that the thread has lent already, or else unused ones.
LentAcc& find_sums(Thread& thread, void* own, int n) {
  Warpgroup& group = group_of(thread);
  LentAcc* unused = nullptr;
  for (const auto& acc : group.acc) {
    if (acc->lanes[place_in_group(thread)] == own) {
      if (acc->n != n) fault("has N = {}, but one with N = {} is in flight on the same sums", n, acc->n);
      return *acc;
    }
    if (acc->lenders == 0) unused = acc.get();
  }
  if (unused == nullptr) unused = group.acc.emplace_back(std::make_unique<LentAcc>()).get();
  unused->n = n;
  unused->values.resize(static_cast<std::size_t>(n) * kRows);
  return *unused;
}

void watch_reads(Thread& thread, const Wgmma& instruction) {
  if (thread.block->watch)
    for_each_read(instruction, [&](SharedAddress address) { watch_async_read(thread, address); });
}

void start(Thread& thread, void* own, const Wgmma& instruction) {
  enter_hopper("wgmma", thread.actor.site);
  watch_reads(thread, instruction);
  SharedMemory& shared = thread.block->shared;
  const SharedMemory::Tag tag = shared.tag(thread.actor);
  for_each_read(instruction, [&](SharedAddress address) { shared.begin_read(address, kChunkBytes, tag); });
  LentAcc& acc = find_sums(thread, own, instruction.n);
  acc.site = thread.actor.site;
  WgmmaInFlight& work = group_of(thread).in_flight.emplace_back(WgmmaInFlight{instruction, &acc, thread.wgmma_groups});
  if (!instruction.a_in_registers) return;
  work.a.resize(std::size_t{kDepthWords} * kRows);
  work.a_lanes.resize(kWarpgroupSize);
}

void compute(SharedMemory& shared, const WgmmaInFlight& work) {
  thread_local std::vector<u32> words(kDepthWords * (kRows + 256UL));
  u32* const a = words.data();
  u32* const b = a + static_cast<std::ptrdiff_t>(kDepthWords) * kRows;
  const Wgmma& instruction = work.instruction;
  if (instruction.a_in_registers) {
    std::ranges::copy(work.a, a);
  } else {
    a_tile(instruction).gather(shared, a);
  }
  b_tile(instruction).gather(shared, b);
  multiply_tiles({a, kRows, instruction.input}, {b, instruction.n, instruction.input_b}, instruction.accumulate,
                 work.acc->values.data());
}

void wgmma(Site site, void* own, const Wgmma& instruction, const u32* a) {
  Thread& thread = enter("wgmma", site);
  Warpgroup& group = group_of(thread);
  const int number = thread.wgmmas++;
  const auto index = static_cast<std::size_t>(number - group.first_in_flight);
  if (index == group.in_flight.size()) start(thread, own, instruction);
  WgmmaInFlight& work = group.in_flight[index];
  if (work.instruction != instruction || work.commit_group != thread.wgmma_groups) {
    fault("differs, in its operands or its batch, from that of another thread of the warpgroup");
  }
  const std::size_t place = place_in_group(thread);
  if (work.acc->lanes[place] != own) lend(thread, *work.acc, own);
  if (instruction.a_in_registers) {
    work.a_lanes[place] = a;
    for (std::size_t word = 0; word < 4; ++word) a_word(work, place, word) = a[word];
  }
  work.acc->latest[place / kWarpSize] = number;
  if (++work.issuers < kWarpgroupSize) return;
  compute(thread.block->shared, work);
  wake_all(group.waiters);
}

/// Ends the warp's part of its oldest WGMMA in flight.
void retire(Thread& leader, WgmmaInFlight& work) {
  Warpgroup& group = group_of(leader);
  while (work.issuers < kWarpgroupSize) wait_among(group.waiters, leader, {Wait::Kind::warpgroup, 0, 0});
  const std::size_t warp = place_in_group(leader) / kWarpSize;
  if (work.instruction.a_in_registers) check_a_is_unchanged(work, warp);
  if (work.acc->latest[warp] == leader.warp->wgmmas_retired++) {
    for (std::size_t lane = 0; lane < kWarpSize; ++lane) give_back(leader, *work.acc, warp * kWarpSize + lane);
  }
  watch_reads(leader, work.instruction);
  if (++work.retired_warps < kWarpgroupSize / kWarpSize) return;
  SharedMemory& shared = leader.block->shared;
  for_each_read(work.instruction, [&](SharedAddress address) { shared.end_read(address); });
  group.in_flight.pop_front();
  ++group.first_in_flight;
}

void wgmma_wait(Site site, int pending) {
  Thread& thread = enter("wgmma_wait", site);
  if (!meet_whole_warp(thread)) return;
  maybe_yield(thread);
  Warpgroup& group = group_of(thread);
  while (thread.warp->wgmmas_retired < thread.wgmmas) {
    WgmmaInFlight& work =
        group.in_flight[static_cast<std::size_t>(thread.warp->wgmmas_retired - group.first_in_flight)];
    if (work.commit_group >= thread.wgmma_groups - pending) break;
    retire(thread, work);
  }
  if (thread.block->watch) order_lanes(*thread.warp, kAllLanes);  // any lane may now release the stage
  release_warp(thread);
}

}  // namespace

void check_wgmma_at_exit(const Thread& thread) {
  if (thread.warp->wgmmas_retired < thread.wgmmas) fault("leaves a wgmma in flight");
}

void install_wgmma_instructions(Hardware& hardware) {
  hardware.wgmma_fence = [] { running_thread->wgmma_fenced = true; };
  hardware.wgmma_commit = [] { ++running_thread->wgmma_groups; };
  hardware.wgmma_wait = wgmma_wait;
  hardware.wgmma = wgmma;
}

}  // namespace raddle::detail::sim
