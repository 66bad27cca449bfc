#include "src/ops/gemm/cpu/loops.hpp"

#include <algorithm>
#include <atomic>

#include <thread>

#include "kernels/gemm/launch.hpp"
#include "src/core/refuse.hpp"
#include "src/jit/parallel.hpp"
#include "src/ops/gemm/cpu/tile.hpp"

namespace raddle::detail::cpu {
namespace {

// The two panels and the sums of such a tile fit in a core's L2 cache.
constexpr std::int64_t kTileRows = 32 * kMicroRows;
constexpr std::int64_t kTileColumns = 16 * kMicroColumns;
// Fewer multiplications than these do not repay starting a thread.
constexpr double kWorkPerThread = 1 << 21;
// What the epilogue of one element, or the packing of one, costs in multiplications.
constexpr double kElementCost = 32;

std::int64_t threads_for(const Problem& problem, int limit) {
  static const int kCores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const auto m = static_cast<double>(problem.m());
  const auto n = static_cast<double>(problem.n());
  const auto k = static_cast<double>(problem.k());
  const double work = static_cast<double>(problem.batch()) * (m * n * k + kElementCost * (m * n + m * k + n * k));
  const int allowed = limit > 0 ? std::min(limit, kCores) : kCores;
  return static_cast<std::int64_t>(std::clamp<double>(work / kWorkPerThread, 1, allowed));
}

/// D, cut into at least one tile a thread where it is large enough.
class Tiling {
 public:
  Tiling(const Matrix& d, std::int64_t threads)
      : d_(d), rows_(fit(d.rows, kTileRows, kMicroRows)), columns_(fit(d.columns, kTileColumns, kMicroColumns)) {
    while (count() < threads && std::max(rows_, columns_) > kMicroColumns) {
      if (columns_ >= rows_) {
        columns_ = fit(columns_ / 2, kTileColumns, kMicroColumns);
      } else {
        rows_ = fit(rows_ / 2, kTileRows, kMicroRows);
      }
    }
  }

  [[nodiscard]] std::int64_t count() const { return d_.batch * down() * across(); }

  [[nodiscard]] Tile operator[](std::int64_t index) const {
    const std::int64_t row = index % down() * rows_;
    const std::int64_t column = index / down() % across() * columns_;
    return {index / down() / across(), row, column, std::min(rows_, d_.rows - row),
            std::min(columns_, d_.columns - column)};
  }

  template <class Acc>
  [[nodiscard]] std::vector<Scratch<Acc>> scratch(std::int64_t threads, const Problem& problem) const {
    const auto rows = static_cast<std::size_t>(rows_);
    const auto columns = static_cast<std::size_t>(columns_);
    const auto depth = static_cast<std::size_t>(std::min(problem.k(), kDepth));
    const std::size_t scaled = problem.fp8.scaling == Scaling::block ? rows * columns : 0;
    using Values = std::vector<Acc>;
    try {
      std::vector<Scratch<Acc>> all(static_cast<std::size_t>(threads));
      for (auto& one : all)
        one = {Values(rows * depth), Values(columns * depth), Values(rows * columns), columns_, Values(scaled)};
      return all;
    } catch (const std::bad_alloc&) {
      const std::size_t bytes = ((rows + columns) * depth + rows * columns + scaled) * sizeof(Acc);
      refuse<Error::Kind::out_of_memory>("no memory for {} bytes a thread", bytes);
    }
  }

 private:
  /// The size, in whole `micro`s, that cuts `extent` evenly into the fewest pieces of at most `most`.
  static std::int64_t fit(std::int64_t extent, std::int64_t most, std::int64_t micro) {
    return ceil_div(ceil_div(extent, ceil_div(extent, most)), micro) * micro;
  }

  [[nodiscard]] std::int64_t down() const { return ceil_div(d_.rows, rows_); }
  [[nodiscard]] std::int64_t across() const { return ceil_div(d_.columns, columns_); }

  Matrix d_;
  std::int64_t rows_;
  std::int64_t columns_;
};

/// Returns the bits of the largest magnitude in D.
template <class Acc>
std::uint32_t run_with(const Problem& problem, const Arguments& arguments, std::int64_t threads) {
  const Tiling tiling(problem.d, threads);
  std::vector<Scratch<Acc>> scratch = tiling.scratch<Acc>(std::min(threads, tiling.count()), problem);
  std::atomic<std::int64_t> next = 0;
  run_in_parallel(scratch.size(), [&](std::size_t thread) {
    for (std::int64_t index = next++; index < tiling.count(); index = next++) {
      multiply_tile(problem, arguments, tiling[index], scratch[thread]);
      finish_tile(problem, arguments, tiling[index], scratch[thread]);
    }
  });
  return std::ranges::max_element(scratch, {}, &Scratch<Acc>::amax)->amax;
}

std::uint32_t run_dense(const Problem& problem, const Arguments& arguments, int thread_limit) {
  if (problem.d.empty()) return 0;
  const std::int64_t threads = threads_for(problem, thread_limit);
  if (problem.is_full_precision()) return run_with<double>(problem, arguments, threads);
  if (problem.a.dtype != DType::i8) return run_with<float>(problem, arguments, threads);
  return problem.k() > kLongestInt32Sum ? run_with<double>(problem, arguments, threads)
                                        : run_with<std::uint32_t>(problem, arguments, threads);
}

}  // namespace

void run(const Problem& problem, const Arguments& arguments, int thread_limit) {
  std::uint32_t amax = 0;
  if (problem.groups) {
    const auto [parts, report] = parts_of(problem, arguments);
    for (const Part& part : parts) amax = std::max(amax, run_dense(part.problem, part.arguments, thread_limit));
    if (problem.groups->reports) write_as(arguments.target_of(Buffer::report), report);
  } else {
    amax = run_dense(problem, arguments, thread_limit);
  }
  if (problem.fp8.amax) write_as(arguments.target_of(Buffer::amax), amax);
}

}  // namespace raddle::detail::cpu
