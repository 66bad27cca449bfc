// The tensor cores as a warpgroup uses them: the WGMMA instructions, and a mainloop that keeps them in order.
#pragma once

#include "kernels/gemm_sm90/mainloop/accumulator.cuh"
#include "raddle/device/mma.cuh"

namespace raddle::detail {

/// A SharedTile, as MatrixDescriptor takes one.
template <class Tile>
struct KMajorOperand : Tile {
  static constexpr bool kKMajor = true;
  static constexpr int kOffset = 0;
};

template <DType Type, int M, int N, int K, int Warpgroups>
inline constexpr WgmmaConfig kPlainWgmma = [] {
  WgmmaConfig config{};
  config.tile_m = M;
  config.tile_n = N;
  config.tile_k = K;
  config.warps_m = 4 * Warpgroups;
  config.warps_n = 1;
  config.input = config.b_input = Type;
  return config;
}();

}  // namespace raddle::detail

namespace raddle::device {

using detail::arch::pin_registers, detail::arch::wgmma_commit, detail::arch::wgmma_fence, detail::arch::wgmma_wait;

/// Tells WGMMA of a SharedTile's rows from `row` on, and of 32 bytes of each from column `k` on.
template <class Tile>
RADDLE_DEVICE unsigned long matrix_descriptor(SharedAddress tile, int row, int k) {
  return detail::MatrixDescriptor<detail::KMajorOperand<Tile>>(tile, row).moved(0, k);
}

/// Starts to add the product of 64 rows of A and N rows of B to a thread's N / 2 sums, or to overwrite them with it.
template <DType Type, int N>
RADDLE_DEVICE void wgmma(detail::AccType<Type>* sums, unsigned long a, unsigned long b, bool accumulate = true) {
  detail::arch::wgmma<Type, N, false, false>(sums, a, b, accumulate);
}

/// The product of an M x K tile of A and the transpose of an N x K tile of B, for `Warpgroups` that divide its rows.
/// A stage holds A's SharedTile, and then B's.
template <DType Type, int M, int N, int K, int Warpgroups>
struct WgmmaMainloop {
  static_assert(M % (64 * Warpgroups) == 0, "each warpgroup takes whole blocks of 64 rows");
  static_assert(K * size_of(Type) % 64 == 0, "a stage has at least two WGMMAs of 32 bytes of K");

  static constexpr int kOffsetOfB = SharedTile<Type, M, K>::kBytes;
  static constexpr int kStageBytes = kOffsetOfB + SharedTile<Type, N, K>::kBytes;

  /// Where the first of a warp's accumulators lies in the tile.
  static constexpr int first_row(int warp) { return warp / 4 * (M / Warpgroups) + warp % 4 * 16; }

  /// Multiplies `k_blocks` stages, at least one. `await()` returns the address of the next when it is full, and
  /// `release()` is called for each, in order, once it has been read. The tensor cores own the accumulators meanwhile,
  /// so the kernel gets them only as the result.
  template <class Await, class Release>
  static RADDLE_DEVICE auto run(int warpgroup, int k_blocks, Await await, Release release) {
    using Guard = detail::Accumulator<detail::kPlainWgmma<Type, M, N, K, Warpgroups>>;
    const auto sums = Guard::run(warpgroup * (M / Warpgroups), N, [&](Guard& guard) {
      guard.start(await());
      RADDLE_NO_UNROLL
      for (int k_block = 1; k_block < k_blocks; ++k_block) guard.add(await(), true, release);
    });
    release();
    return sums;
  }

  /// Likewise from a Pipeline.
  template <class Stages>
  static RADDLE_DEVICE auto run(int warpgroup, int k_blocks, Stages& stages) {
    const auto await = [&] { return stages.await(); };
    return run(warpgroup, k_blocks, await, [&] { stages.release(); });
  }
};

}  // namespace raddle::device
