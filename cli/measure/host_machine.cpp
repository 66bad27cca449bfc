#include "cli/measure/machine.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

Memory Machine::allocate(std::size_t bytes) {
  // The system would grant more than it has, and then kill the process.
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  void* memory = nullptr;
  if (bytes < installed && posix_memalign(&memory, 256, bytes + 1) == 0) return {static_cast<std::byte*>(memory), free};
  throw Error(Error::Kind::out_of_memory,
              fmt::format("out of memory: the operands need {} bytes, and the host has {}", bytes, installed));
}

void Machine::fill(const FillJob& job) {
  for_each_index(job.count, kElementsInAPiece, [&](i64 index) { fill_element(job, index); });
}

// Each thread takes a band of columns. A panel of B at a time is widened and stays in cache.
void Machine::multiply(const GemmJob& job) {
  constexpr i64 kBand = 64;
  constexpr i64 kDepth = 256;
  const i64 bands = ceil_div(job.n, kBand);
  std::fill_n(job.sums, job.elements(), 0);
  for_each_index(job.m == 0 ? 0 : job.batch * bands, 1, [&](i64 band) {
    const i64 batch = band / bands;
    const i64 first = band % bands * kBand;
    const i64 columns = std::min(kBand, job.n - first);
    double panel[kDepth][kBand];
    for (i64 start = 0; start < job.k; start += kDepth) {
      const i64 depth = std::min(kDepth, job.k - start);
      for (i64 k = 0; k < depth; ++k) {
        for (i64 j = 0; j < kBand; ++j) panel[k][j] = j < columns ? job.b.at(batch, first + j, start + k) : 0;
      }
      for (i64 row = 0; row < job.m; ++row) {
        double sums[kBand] = {};
        for (i64 k = 0; k < depth; ++k) {
          const double a = job.a.at(batch, row, start + k);
          for (i64 j = 0; j < kBand; ++j) sums[j] += a * panel[k][j];
        }
        for (i64 j = 0; j < columns; ++j) job.sum(batch, row, first + j) += sums[j];
      }
    }
  });
}

Tally Machine::compare(GemmJob job) {
  Tally tally{};
  for (i64 index = 0; index < job.elements(); ++index) tally.add(compare_element(job, index));
  return tally;
}

std::vector<double> Machine::time(const std::vector<Work>& windows) {
  std::vector<double> microseconds;
  for (const Work& window : windows) {
    const auto start = std::chrono::steady_clock::now();
    window();
    microseconds.push_back(1e6 * seconds_since(start));
  }
  return microseconds;
}

}  // namespace raddle::detail::cli
