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
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 0;
  std::string has_bias;
  std::string a;
  std::string type;
  cli::ProblemFlags flags;
  std::cin >> m >> n >> k >> a >> flags.b >> type >> flags.recipe >> flags.fast_accum >> flags.group_size >>
      flags.zero_points >> batches >> has_bias;
  flags.a = type + ":" + a;
  if (!cli::to_format(flags.b)) {
    flags.b = type + ":" + flags.b;
    flags.group_size = "";
  }
  if (flags.recipe == "none" && !is_fp8(parse_name<DType>(type).value())) flags.drop_fp8();
  cli::Workload workload = cli::parse_types(flags);
  workload.m = m;
  workload.n = n;
  workload.k = k;
  workload.batch = batches;
  if (cli::parse_boolean("has_bias", has_bias, false)) workload.bias = {workload.d.type, cli::Order::row};
  return cli::Target::for_planning({.device = "auto", .arch = "sm_90"}).problem(workload);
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
