#include "src/sim/backend.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "raddle/error.hpp"
#include "src/cpu/groups.hpp"
#include "src/jit/shared_library.hpp"
#include "src/plan/launch.hpp"
#include "src/sim/kernel.hpp"
#include "src/sim/tensor_map.hpp"

namespace raddle::detail::sim {
namespace {

constexpr int kSms = 6;

thread_local std::optional<std::uint64_t> next_seed;

std::uint64_t first_seed() {
  const std::string text = environment("RADDLE_SIM_SEED");
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    throw Error(Error::Kind::invalid_argument,
                fmt::format("sim: RADDLE_SIM_SEED is '{}', but it must be a whole number from 0 to 2^64 - 1", text));
  }
  return seed;
}

/// A few SMs of a real card, with their share of its bandwidth.
Gpu slice_of(Gpu card) {
  card.name = fmt::format("simulated sm_{}", card.arch);
  card.l2_bytes = card.l2_bytes * kSms / card.sms;
  card.dram_bytes_per_second = card.dram_bytes_per_second * kSms / card.sms;
  card.sms = kSms;
  for (std::size_t size = 1; size < card.clusters.size(); ++size) {
    card.clusters[size] = std::min(card.clusters[size], kSms / static_cast<int>(size));
  }
  return card;
}

std::string name_of(Buffer buffer) {
  constexpr std::array kNames{"A", "B", "C", "the bias", "D", "a repacked operand", "A's scales", "B's scales"};
  return kNames.at(static_cast<std::size_t>(buffer));
}

void allow_named(std::vector<Allowance>& memory, std::span<const NamedMemory> named, Access read) {
  for (const auto& [name, view, written] : named) {
    memory.emplace_back(name, view.data, Axes(view), written ? Access::read_write : read);
  }
}

void allow_groups(std::vector<Allowance>& memory, const Problem& problem, const Step& step,
                  const Arguments& arguments) {
  const Grouping& groups = problem.groups.value();
  if (step.kernel.family == Family::table) {
    memory.emplace_back("the groups' numbers", arguments.numbers, groups.numbers, Access::read);
    memory.emplace_back("the addresses", arguments.addresses, groups.addresses, Access::read);
    memory.emplace_back("the pitches", arguments.pitches, groups.pitches, Access::read);
    if (groups.reports) memory.emplace_back("the report", arguments.report, 4, Access::read_write);
  } else if (groups.form == Grouped::list) {
    for (const auto& [listed, pointers] : cpu::parts_of(problem, arguments).parts) {
      memory.emplace_back("an A of the list", pointers.a, listed.a, Access::read);
      memory.emplace_back("a B of the list", pointers.b, listed.b, Access::read);
      memory.emplace_back("a D of the list", pointers.d, listed.d, Access::read_write);
      if (listed.c) memory.emplace_back("a C of the list", pointers.c, *listed.c, Access::read);
    }
  }
}

std::vector<Allowance> allowances(const Problem& problem, const Step& step, const Arguments& arguments) {
  const bool repacks = step.kernel.family == Family::repack;
  std::vector<Allowance> memory;
  const auto allow = [&](const Operand& operand, Access access) {
    memory.emplace_back(name_of(operand.buffer), address_of(operand, arguments), operand.matrix, access);
  };
  for (const auto* input : {&step.a, &step.b, &step.c, &step.bias, &step.a_scales, &step.b_scales}) {
    if (*input && !(input == &step.b && step.kernel.gathers))
      allow(**input, repacks ? Access::read_words : Access::read);
  }
  Operand output = step.d;
  // A repack writes whole words, and so the padding of its rows.
  if (repacks) output.matrix.columns = std::max(output.matrix.columns, output.matrix.row_stride);
  if (step.kernel.family != Family::table && !step.kernel.gated()) allow(output, Access::read_write);
  if (step.kernel.gated()) allow_named(memory, arguments.fusion->memory, Access::read);
  const auto allow_region = [&](const char* name, Region region, Access access) {
    if (region.bytes == 0) return;
    memory.emplace_back(name, static_cast<const std::byte*>(arguments.workspace) + region.offset, region.bytes, access);
  };
  if (problem.groups && !repacks) allow_groups(memory, problem, step, arguments);
  allow_region("the table of groups", step.table, Access::read_write);
  allow_region("the counters", step.counters, Access::read_write);
  allow_region("the partial sums", step.partials, step.kernel.multiplies() ? Access::read_write : Access::read);
  if (arguments.alpha.address() != nullptr) memory.emplace_back("alpha", arguments.alpha.address(), 4, Access::read);
  if (arguments.beta.address() != nullptr) memory.emplace_back("beta", arguments.beta.address(), 4, Access::read);
  if (const float* scale = arguments.output_scale.address())
    memory.emplace_back("output_scale", scale, 4, Access::read);
  for_each_extra(problem, arguments, [&](std::size_t, const void* data, const Matrix& matrix) {
    memory.emplace_back("an extra", data, matrix, Access::read);
  });
  if (arguments.amax != nullptr) memory.emplace_back("amax", arguments.amax, 4, Access::read_write);
  return memory;
}

class SimLauncher final : public Launcher {
 public:
  using Allowances = std::function<std::vector<Allowance>(const Step&)>;

  SimLauncher(const Gpu& gpu, Allowances allowances)
      : gpu_(gpu), allowances_(std::move(allowances)), seed_(next_seed ? *next_seed : first_seed()) {
    next_seed = seed_ + 1;
  }

  TensorMap encode(const TensorMapSpec& spec) override { return encode_tensor_map(spec); }

  void launch(const Step& step, const void* params, std::size_t params_bytes) override {
    run_kernel(kernel_source(step.kernel), {&gpu_, step.launch, params, params_bytes, allowances_(step), seed_});
  }

 private:
  const Gpu& gpu_;
  Allowances allowances_;
  std::uint64_t seed_;
};

}  // namespace

const Gpu& gpu(int arch) {
  static const std::array<Gpu, 4> kGpus{slice_of(reference_gpu(80)), slice_of(reference_gpu(86)),
                                        slice_of(reference_gpu(89)), slice_of(reference_gpu(90))};
  for (const Gpu& candidate : kGpus) {
    if (candidate.arch == arch) return candidate;
  }
  throw Error(Error::Kind::invalid_argument, fmt::format("sim: arch is {}, but it must be 80, 86, 89 or 90", arch));
}

void run(const StepList& steps, const Arguments& arguments) {
  if (steps.steps.empty()) return;
  SimLauncher launcher(*steps.gpu, [&](const Step& step) { return allowances(steps.problem, step, arguments); });
  launch_steps(steps, arguments, launcher);
}

void run(const Routine& routine, std::span<const NamedMemory> memory, void* workspace, const Gpu& gpu) {
  SimLauncher launcher(gpu, [&](const Step& step) {
    const Access read = step.kernel.family == Family::repack ? Access::read_words : Access::read;
    std::vector<Allowance> allowed;
    allow_named(allowed, memory, read);
    allowed.emplace_back("the workspace", workspace, routine.workspace_bytes, Access::read_write);
    return allowed;
  });
  for (const Step& step : routine.steps) routine.launch(step, static_cast<std::byte*>(workspace), launcher);
}

void set_seed(std::uint64_t seed) { next_seed = seed; }

}  // namespace raddle::detail::sim
