// Small f32 and f64 matrices, summed in f64. A warp loads its fragments straight from global memory, so a tile costs
// few instructions and no barrier, and an SM holds many warps that hide each other's loads. The warps of a block share
// one tile and take slices of K in turn. The config's stages are the slices that a warp has in flight.
//
// Contract: A and B have a unit stride along the config's majors, and may start on any element. K may be 0.
#pragma once

#include "kernels/gemm/double_mma.cuh"
#include "kernels/gemm/jobs.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

template <const MainloopConfig& Config, const ElementwiseConfig& Output>
class DirectGemm {
 public:
  RADDLE_DEVICE explicit DirectGemm(const MultistageParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    DenseJobs<Config> jobs(params_.gemm, 0);
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const ElementwiseEpilogue<Output> elementwise(jobs.epilogue());

    for (Job job; jobs.next(job);) {
      const Acc acc = multiply(job.origin);
      const auto store = [&](AccFragment<double> sums, int fragment) {
        elementwise.store(sums, job.origin.moved(Acc::row(fragment), Acc::column(fragment)), lane());
      };
      if constexpr (kWarps == 1) {
        RADDLE_UNROLL
        for (int fragment = 0; fragment < Acc::kFragments; ++fragment) store(acc.frag(fragment), fragment);
      } else {
        share(acc);
        arch::sync_block();
        RADDLE_NO_UNROLL
        for (int fragment = warp(); fragment < Acc::kFragments; fragment += kWarps) store(collect(fragment), fragment);
        if (!jobs.done()) arch::sync_block();  // before the next tile's sums replace these
      }
    }
  }

 private:
  using Acc =
      Accumulators<double, Config.tile_m / Fragment::kRows, Config.tile_n / Fragment::kColumns, Fragment::kRows>;
  using Mma = DoubleMma<Config, Acc>;
  using Element = typename Mma::Element;
  using Pair = Vector<double, 2>;

  static constexpr int kWarps = Config.warps_m;

  static RADDLE_DEVICE int warp() { return kWarps == 1 ? 0 : arch::thread_index() / kWarpSize; }
  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }

  /// A lane's place in an operand: one row of every 8, at its own K. Rows past the edge repeat the last one.
  template <int Rows, Major Order>
  class Reader {
   public:
    RADDLE_DEVICE Reader(const Strided<const void>& matrix, TileOrigin first, u32 end)
        : step_(Order == Major::k ? 1 : matrix.column_stride) {
      const Element* const start = element_at<const Element>(matrix, {0, first.column, first.batch});
      RADDLE_UNROLL
      for (int i = 0; i < Rows / 8; ++i) {
        const u32 row = min(first.moved(8 * i + lane() / 4, 0).row, end - 1);
        rows_[i] = start + row * (Order == Major::k ? matrix.row_stride : 1);
      }
    }

    [[nodiscard]] RADDLE_DEVICE Element load(int row, int k, bool inside) const {
      return inside ? arch::load_global(rows_[row] + k * step_) : 0;
    }

    RADDLE_DEVICE void advance() {
      RADDLE_UNROLL
      for (const Element*& row : rows_) row += Config.tile_k * step_;
    }

   private:
    const Element* rows_[Rows / 8];
    i64 step_;
  };

  /// This warp's part of K.
  [[nodiscard]] RADDLE_DEVICE Acc multiply(TileOrigin origin) const {
    constexpr int kStride = kWarps * Mma::kSliceK;
    const int quad = lane() % 4;
    const auto first = static_cast<u32>(warp() * Mma::kSliceK + quad);
    Reader<Config.tile_m, Config.a_major> a(params_.a, {origin.row, first, origin.batch}, params_.gemm.epilogue.m);
    Reader<Config.tile_n, Config.b_major> b(params_.b, {origin.column, first, origin.batch}, origin.column_end);

    Acc acc{};
    RADDLE_NO_UNROLL
    for (int left = static_cast<int>(params_.k) - warp() * Mma::kSliceK; left > 0; left -= Config.tile_k) {
      typename Mma::Slice slices[Config.stages];
      RADDLE_UNROLL
      for (int i = 0; i < 2 * Config.stages; ++i) {
        auto& slice = slices[i / 2];
        const int k = i / 2 * kStride + i % 2 * 4;
        const bool inside = k + quad < left;
        RADDLE_UNROLL
        for (int row = 0; row < 2 * Acc::kDown; ++row) slice.a[row / 2][i % 2 * 2 + row % 2] = a.load(row, k, inside);
        RADDLE_UNROLL
        for (int row = 0; row < Acc::kAcross; ++row) slice.b[row][i % 2] = b.load(row, k, inside);
      }
      a.advance();
      b.advance();
      RADDLE_UNROLL
      for (int stage = 0; stage < Config.stages; ++stage) Mma::multiply(acc, slices[stage]);
    }
    return acc;
  }

  static RADDLE_DEVICE SharedAddress address(int warp, int fragment, int half) {
    const int pair = ((warp * Acc::kFragments + fragment) * 2 + half) * kWarpSize + lane();
    return arch::shared_base() + static_cast<u32>(pair) * u32{sizeof(Pair)};
  }

  static RADDLE_DEVICE void share(const Acc& acc) {
    RADDLE_UNROLL
    for (int i = 0; i < 2 * Acc::kFragments; ++i) {
      const AccFragment<double> sums = acc.frag(i / 2);
      arch::store_shared(address(warp(), i / 2, i % 2), Pair{sums[i % 2 * 2], sums[i % 2 * 2 + 1]});
    }
  }

  /// Adds up the warps' parts of a fragment.
  static RADDLE_DEVICE AccFragment<double> collect(int fragment) {
    AccFragment<double> sums{};
    RADDLE_UNROLL
    for (int part = 0; part < kWarps; ++part) {
      const auto upper = arch::load_shared<Pair>(address(part, fragment, 0));
      const auto lower = arch::load_shared<Pair>(address(part, fragment, 1));
      add_to(sums, {upper[0], upper[1], lower[0], lower[1]});
    }
    return sums;
  }

  const MultistageParams& params_;
};

template <const KernelConfig& Config>
RADDLE_DEVICE void direct_gemm(const MultistageParams& params) {
  DirectGemm<kPart<MainloopConfig, Config>, kElementwiseOf<Config>>(params).run();
}

}  // namespace raddle::detail
