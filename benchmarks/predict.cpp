// The cost model as a filter, for fit_rates.py. It reads a count, and that many candidates:
//   M N K A's-order B's-order-or-format dtype recipe fast_accum group_size zero_points batches has_bias
//   kernel split slices raster group
// Then, for each set of Rates that follows (their fields in order), it prints a line of the candidates' microseconds.
// The GPU is an H100, with the memory bandwidth in GB/s that an argument may give.
#include <fmt/core.h>

#include <array>
#include <bit>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/commands/target.hpp"
#include "kernels/gemm/names.hpp"
#include "src/ops/gemm/planner/cost.hpp"
#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {
namespace {

struct Sample {
  Gemm gemm;
  Candidate candidate;
  Grid grid;
  LaunchSchedule scheduled;
};

template <class Enum>
Enum read_name() {
  std::string word;
  std::cin >> word;
  if (const auto value = parse_name<Enum>(word)) return *value;
  throw std::runtime_error(fmt::format("'{}' is no split or raster order that the model is fitted for", word));
}

/// As `raddle tune` lays it out.
Problem read_problem() {
  const auto next = [] {
    std::string word;
    std::cin >> word;
    return word;
  };
  cli::Flags flags{{"--m", next()}, {"--n", next()}, {"--k", next()}, {"--arch", "sm_90"}};
  const std::string a = next();
  const std::string b = next();
  const std::string type = next();
  flags = flags.with({{"--A", type + ":" + a},
                      {"--B", b},
                      {"--recipe", next()},
                      {"--fast_accum", next()},
                      {"--group_size", next()},
                      {"--zero_points", next()},
                      {"--batch_count", next()},
                      {"--bias", cli::to_boolean(next()).value() ? "*" : ""}});
  if (!cli::to_format(b)) flags = flags.with({{"--B", type + ":" + b}, {"--group_size", ""}});
  if (flags["--recipe"] == "none" && !cli::has_word("e4m3 e5m2", type)) flags = cli::without_fp8(flags);
  return cli::problem_of(cli::parse_workload(flags), cli::Target::for_planning(flags).gpu);
}

Sample read_sample(const Gpu& gpu) {
  const Problem problem = read_problem();
  std::string name;
  Schedule schedule;
  std::cin >> name;
  schedule.split = read_name<Split>();
  std::cin >> schedule.slices;
  schedule.raster = read_name<Raster>();
  std::cin >> schedule.raster_group;

  const Gemm gemm = normalise(problem, name.find("_ba_") != std::string::npos);
  const std::optional<KernelConfig> kernel = spelled_kernel(name, gemm, gpu);
  if (!kernel) throw std::runtime_error(fmt::format("'{}' is no kernel's name", name));
  const Candidate candidate{*kernel, schedule, {}};
  const Grid grid = fitted(grid_of(gemm, candidate.kernel, gpu, 0), candidate.kernel, candidate.schedule);
  return {gemm, candidate, grid, schedule_tiles(grid, candidate.kernel, candidate.schedule, gpu)};
}

void serve(double gigabytes_a_second) {
  Gpu gpu = reference_gpu(90);
  if (gigabytes_a_second > 0) gpu.dram_bytes_per_second = gigabytes_a_second * 1e9;
  std::size_t count = 0;
  std::cin >> count;
  std::vector<Sample> samples;
  while (samples.size() < count) samples.push_back(read_sample(gpu));

  while (true) {
    std::array<double, sizeof(Rates) / sizeof(double)> fields{};
    for (double& field : fields) std::cin >> field;
    if (!std::cin) return;
    const auto rates = std::bit_cast<Rates>(fields);
    for (const auto& [gemm, candidate, grid, scheduled] : samples) {
      fmt::print("{} ", estimate(gemm, candidate.kernel, grid, candidate.schedule, scheduled, gpu, rates).microseconds);
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace raddle::detail

int main(int count, char** arguments) try {
  raddle::detail::serve(count > 1 ? std::stod(arguments[1]) : 0);
} catch (const std::exception& error) {
  fmt::print(stderr, "predict: {}\n", error.what());
  return 1;
}
