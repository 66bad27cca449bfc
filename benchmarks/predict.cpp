// The cost model as a filter, for fit_rates.py. It reads a count, and that many candidates:
//   M N K A's-order B's-order kernel split slices raster group
// Then, for each set of Rates that follows (their fields in order), it prints a line of the candidates' microseconds.
#include <fmt/core.h>

#include <array>
#include <bit>
#include <iostream>
#include <string>
#include <vector>

#include "src/plan/cost.hpp"
#include "src/plan/names.hpp"
#include "src/plan/planner.hpp"

namespace raddle::detail {
namespace {

struct Sample {
  Product product;
  Candidate candidate;
  Grid grid;
  Deal dealt;
};

Matrix packed_bf16(std::int64_t rows, std::int64_t columns, const std::string& order) {
  const bool by_rows = order == "row";
  return {DType::bf16, rows, columns, 1, rows == 1 ? 0 : by_rows ? columns : 1, columns == 1 ? 0 : by_rows ? 1 : rows};
}

Sample read_sample(const Gpu& gpu) {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::string a;
  std::string b;
  std::string split;
  std::string raster;
  Preferences forced;
  std::cin >> m >> n >> k >> a >> b >> forced.kernel >> split >> forced.schedule.slices >> raster >>
      forced.schedule.raster_group;
  forced.schedule.split = parse_name<Split>(split).value();
  forced.schedule.raster = parse_name<Raster>(raster).value();

  const Problem problem{packed_bf16(m, k, a), packed_bf16(k, n, b), packed_bf16(m, n, "row")};
  const Candidate candidate = candidates(problem, gpu, forced).front();
  const Product product = normalise(problem, candidate.kernel.swap_ab);
  const Grid grid = fitted(grid_of(product, candidate.kernel, gpu, 0), candidate.kernel, candidate.schedule);
  return {product, candidate, grid, deal(grid, candidate.kernel, candidate.schedule, gpu)};
}

void serve() {
  const Gpu& gpu = reference_gpu(90);
  std::size_t count = 0;
  std::cin >> count;
  std::vector<Sample> samples;
  while (samples.size() < count) samples.push_back(read_sample(gpu));

  while (true) {
    std::array<double, sizeof(Rates) / sizeof(double)> fields{};
    for (double& field : fields) std::cin >> field;
    if (!std::cin) return;
    const auto rates = std::bit_cast<Rates>(fields);
    for (const auto& [product, candidate, grid, dealt] : samples) {
      fmt::print("{} ", estimate(product, candidate.kernel, grid, candidate.schedule, dealt, gpu, rates).microseconds);
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace raddle::detail

int main() try { raddle::detail::serve(); } catch (const std::exception& error) {
  fmt::print(stderr, "predict: {}\n", error.what());
  return 1;
}
