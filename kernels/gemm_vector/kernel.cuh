// A matrix times a vector, in f64, for f32 and f64. Nothing is read twice, so A streams straight into registers, in
// runs as long as its lines. Further columns of B are taken one after another.
//
// Contract: A has a unit stride along the config's major, and so has B along K if A has. Unless the config says
// otherwise, their lines are whole, aligned words of 16 bytes. K may be 0.
#pragma once

#include "kernels/gemm/jobs.cuh"
#include "kernels/gemm_vector/config.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

template <const MainloopConfig& Config, const ElementwiseConfig& Output>
class VectorGemm {
 public:
  RADDLE_DEVICE explicit VectorGemm(const MultistageParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    DenseJobs<Config> jobs(params_.gemm, 0);
    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const ElementwiseEpilogue<Output> elementwise(jobs.epilogue());
    const bool stores = warp() * Fragment::kRows < Config.tile_m;  // a fragment each

    int buffer = 0;  // there are two, so that one barrier serves for each column
    for (Job job; jobs.next(job);) {
      AccFragment<double> sums{};
      RADDLE_NO_UNROLL
      for (int column = 0; column < min(job.origin.columns(), Config.tile_n); ++column, buffer ^= 1) {
        share(multiply(job.origin.moved(first_row(), column)), buffer);
        arch::sync_block();
        if (stores) collect(sums, column, buffer);
      }
      if (stores) elementwise.store(sums, job.origin.moved(warp() * Fragment::kRows, 0), lane());
    }
  }

 private:
  static constexpr VectorShape kShape{Config};
  static constexpr bool kKMajor = Config.a_major == Major::k;
  static constexpr int kRunsOfA = kKMajor ? kShape.rows : 1;  // for each K
  static constexpr int kRunK = kShape.run_k;

  using Element = AccType<Config.input>;
  using Run = Vector<Element, kShape.run>;
  using RunOfB = Vector<Element, kRunK>;

  struct RowSums {
    double values[kShape.rows];
  };

  static RADDLE_DEVICE int warp() { return arch::thread_index() / kWarpSize; }
  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }
  static RADDLE_DEVICE int first_row() { return (kKMajor ? warp() : lane() % kShape.across) * kShape.rows; }

  static RADDLE_DEVICE SharedAddress address(int buffer, int part, int row) {
    return arch::shared_base() + static_cast<u32>(((buffer * kShape.parts() + part) * Config.tile_m + row) * 8);
  }

  /// Past L1, which is left to B.
  static RADDLE_DEVICE Run stream(const Element* first) {
    if constexpr (sizeof(Run) == 16) {
      return bit_cast<Run>(arch::load_global_coherent(reinterpret_cast<const Vector<int, 4>*>(first)));
    } else {
      return arch::load_global(reinterpret_cast<const Run*>(first));
    }
  }

  /// This thread's part of K, for its rows from `place` on. Rows past the edge repeat the last ones.
  [[nodiscard]] RADDLE_DEVICE RowSums multiply(TileOrigin place) const {
    constexpr int kStep = kShape.along * kRunK;
    const u32 last_row = params_.gemm.epilogue.m - (kKMajor ? 1 : kShape.run);
    const auto first = static_cast<u32>(arch::thread_index() / kShape.across % kShape.along * kRunK);
    const Element* rows[kRunsOfA];
    RADDLE_UNROLL
    for (int i = 0; i < kRunsOfA; ++i)
      rows[i] = element_at<const Element>(params_.a, {min(place.moved(i, 0).row, last_row), first, place.batch});
    const Element* column = element_at<const Element>(params_.b, {place.column, first, place.batch});
    const i64 a_step = kKMajor ? kStep : kStep * params_.a.column_stride;
    const i64 b_step = kKMajor ? kStep : kStep * params_.b.column_stride;

    RowSums sums{};
    RADDLE_NO_UNROLL
    for (auto left = static_cast<int>(params_.k - first); left > 0; left -= Config.stages * kStep) {
      Run a[Config.stages][kRunsOfA]{};
      RunOfB b[Config.stages]{};
      RADDLE_UNROLL
      for (int stage = 0; stage < Config.stages; ++stage, column += b_step) {
        const bool inside = stage * kStep < left;
        RADDLE_UNROLL
        for (int i = 0; i < kRunsOfA; rows[i++] += a_step) {
          if (inside) a[stage][i] = stream(rows[i]);
        }
        if (inside) b[stage] = arch::load_global(reinterpret_cast<const RunOfB*>(column));
      }
      RADDLE_UNROLL
      for (int stage = 0; stage < Config.stages; ++stage) add_products(sums, a[stage], b[stage]);
    }
    return sums;
  }

  static RADDLE_DEVICE void add_products(RowSums& sums, const Run (&a)[kRunsOfA], RunOfB b) {
    RADDLE_UNROLL
    for (int i = 0; i < kRunsOfA * kShape.run; ++i) {
      double& sum = sums.values[i / kRunK];
      sum = arch::multiply_add(double{a[i / kShape.run][i % kShape.run]}, double{b[i % kRunK]}, sum);
    }
  }

  /// Leaves the warp's part of each row's sum in shared memory.
  static RADDLE_DEVICE void share(const RowSums& sums, int buffer) {
    RADDLE_UNROLL
    for (int i = 0; i < kShape.rows; ++i) {
      const double sum =
          across_lanes<kShape.across, kWarpSize>(sums.values[i], [](double x, double y) { return x + y; });
      if (lane() < kShape.across) arch::store_shared(address(buffer, warp() % kShape.parts(), first_row() + i), sum);
    }
  }

  /// Adds the parts up, in the lanes that hold that column of the warp's fragment.
  static RADDLE_DEVICE void collect(AccFragment<double>& sums, int column, int buffer) {
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (at<Fragment::kColumn>(lane(), i) != column) continue;
      const int row = warp() * Fragment::kRows + at<Fragment::kRow>(lane(), i);
      RADDLE_UNROLL
      for (int part = 0; part < kShape.parts(); ++part)
        sums[i] += arch::load_shared<double>(address(buffer, part, row));
    }
  }

  const MultistageParams& params_;
};

template <const KernelConfig& Config>
RADDLE_DEVICE void vector_gemm(const MultistageParams& params) {
  VectorGemm<kPart<MainloopConfig, Config>, kElementwiseOf<Config>>(params).run();
}

}  // namespace raddle::detail
