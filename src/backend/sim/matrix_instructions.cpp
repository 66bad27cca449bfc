// ldmatrix, stmatrix, mma.sync and the warp's vote. In the first three, lane l holds word l % 4 of row l / 4 of each
// 8 x 16-byte matrix.
#include <cmath>
#include <cstring>

#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/core/convert.hpp"

namespace raddle::detail::sim {
namespace {

/// From `offered` to `results`, each matrix being 32 words, row after row.
void pass_matrices(Warp& warp, bool transpose) {
  if (!transpose) {
    std::copy_n(warp.offered.begin(), 4 * kWarpSize, warp.results.begin());
    return;
  }
  const auto source = read_as<std::array<u16, 256>>(warp.offered.data());
  std::array<u16, 256> target;
  for (std::size_t matrix = 0; matrix < 256; matrix += 64) {
    for (std::size_t row = 0; row < 8; ++row) {
#pragma GCC unroll 8
      for (std::size_t column = 0; column < 8; ++column) {
        target[matrix + 8 * row + column] = source[matrix + 8 * column + row];
      }
    }
  }
  write_as(warp.results.data(), target);
}

/// Calls `access` for each of the first `count` lanes, and blames that lane for a Fault.
template <class Access>
void for_each_row(Thread& leader, u32 count, Access access) {
  const int own = leader.actor.thread;
  for (u32 lane = 0; lane < count; ++lane) {
    leader.actor.thread = own - static_cast<int>(leader.lane) + static_cast<int>(lane);
    access(lane);
  }
  leader.actor.thread = own;
}

void watch_row(Thread& leader, SharedAddress row, Touch how) {
  if (leader.block->watch) watch_shared(leader, *leader.block, row, kChunkBytes, how);
}

void release_warp_seldom(Thread& leader) {
  if (grid_of(leader).random() % 8 == 0) return release_warp(leader);
  release_warp_now(leader);
}

constexpr std::size_t kRowAddresses = 4UL * kWarpSize;  // in `offered`, after the matrices

void load_matrices(Site site, SharedAddress row, bool transpose, u32* words) {
  Thread& thread = enter("load_matrices", site);
  Warp& warp = *thread.warp;
  warp.offered[kRowAddresses + thread.lane] = row;
  if (meet_whole_warp(thread)) {
    for_each_row(thread, kWarpSize, [&](std::size_t lane) {
      watch_row(thread, warp.offered[kRowAddresses + lane], Touch::read);
      const std::byte* const chunk = thread.block->shared.read(warp.offered[kRowAddresses + lane], kChunkBytes);
      std::memcpy(&warp.offered[4 * lane], chunk, kChunkBytes);
    });
    pass_matrices(warp, transpose);
    release_warp_seldom(thread);
  }
  for (u32 i = 0; i < 4; ++i) words[i] = warp.results[i * kWarpSize + thread.lane];
}

void store_matrices(Site site, SharedAddress row, bool transpose, const u32* words, int count) {
  Thread& thread = enter_hopper("store_matrices", site);
  Warp& warp = *thread.warp;
  warp.offered[kRowAddresses + thread.lane] = row;
  for (u32 i = 0; i < static_cast<u32>(count); ++i) warp.offered[i * kWarpSize + thread.lane] = words[i];
  if (!meet_whole_warp(thread)) return;
  pass_matrices(warp, transpose);
  SharedMemory& shared = thread.block->shared;
  for_each_row(thread, 8 * static_cast<u32>(count), [&](std::size_t lane) {
    watch_row(thread, warp.offered[kRowAddresses + lane], Touch::write);
    std::byte* const chunk = shared.write(warp.offered[kRowAddresses + lane], kChunkBytes, shared.tag(thread.actor));
    std::memcpy(chunk, &warp.results[4 * lane], kChunkBytes);
  });
  release_warp_seldom(thread);
}

/// A's four words are its matrices (top, bottom) x (first, second 16 bytes of K), and B's two follow K likewise.
void mma_sync(Site site, DType input, void* acc, const u32* a, u64 b) {
  constexpr std::size_t kB = kDepthWords * 16UL;
  Thread& thread = enter("mma_sync", site);
  Warp& warp = *thread.warp;
  const std::size_t row = thread.lane / 4;
  const std::size_t word = thread.lane % 4;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < 4; ++i) warp.offered[(word + i / 2 * 4) * 16 + row + i % 2 * 8] = a[i];
  warp.offered[kB + word * 8 + row] = static_cast<u32>(b);
  warp.offered[kB + (word + 4) * 8 + row] = static_cast<u32>(b >> 32);
  if (meet_whole_warp(thread)) {
    multiply_tiles({warp.offered.data(), 16, input}, {&warp.offered[kB], 8, input}, false, warp.results.data());
    release_warp_now(thread);
  }
#pragma GCC unroll 4
  for (std::size_t i = 0; i < 4; ++i) {
    const u32 dot = warp.results[(2 * word + i % 2) * 16 + row + i / 2 * 8];
    if (input == DType::i8) {
      static_cast<u32*>(acc)[i] += dot;
    } else {
      static_cast<float*>(acc)[i] += std::bit_cast<float>(dot);
    }
  }
}

/// The lanes exchange their fragments, as 16 rows of A and then 8 columns of B, and each adds up its own sums.
void mma_sync_f64(Site site, double* acc, const double* a, const double* b) {
  constexpr std::size_t kDepth = 8;
  constexpr std::size_t kFirstColumn = 16;
  const auto place = [](std::size_t line, std::size_t k) { return 2 * (line * kDepth + k); };
  Thread& thread = enter("mma_sync_f64", site);
  Warp& warp = *thread.warp;
  const std::size_t row = thread.lane / 4;
  const std::size_t quad = thread.lane % 4;
  for (std::size_t i = 0; i < 4; ++i) write_as(&warp.offered[place(row + i % 2 * 8, quad + i / 2 * 4)], a[i]);
  for (std::size_t i = 0; i < 2; ++i) write_as(&warp.offered[place(kFirstColumn + row, quad + i * 4)], b[i]);
  if (meet_whole_warp(thread)) {
    warp.results = warp.offered;
    release_warp_now(thread);
  }
  for (std::size_t i = 0; i < 4; ++i) {
    for (std::size_t k = 0; k < kDepth; ++k) {
      acc[i] = std::fma(read_as<double>(&warp.results[place(row + i / 2 * 8, k)]),
                        read_as<double>(&warp.results[place(kFirstColumn + 2 * quad + i % 2, k)]), acc[i]);
    }
  }
}

bool any_lane(Site site, bool vote) {
  Thread& thread = enter("any_lane", site);
  Warp& warp = *thread.warp;
  warp.offered[thread.lane] = vote ? 1 : 0;
  if (meet_whole_warp(thread)) {
    warp.results[0] = *std::max_element(warp.offered.begin(), warp.offered.begin() + kWarpSize);
    release_warp_now(thread);
  }
  return warp.results[0] != 0;
}

}  // namespace

void install_matrix_instructions(Hardware& hardware) {
  hardware.load_matrices = load_matrices;
  hardware.store_matrices = store_matrices;
  hardware.mma_sync = mma_sync;
  hardware.mma_sync_f64 = mma_sync_f64;
  hardware.any_lane = any_lane;
}

}  // namespace raddle::detail::sim
