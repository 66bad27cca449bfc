#include "cli/commands/target.hpp"

#include "cli/measure/precompile.hpp"

namespace raddle::detail::cli {
namespace {

/// Absent for `auto`.
std::optional<Device> parse_device(const Flags& flags) {
  const std::string word = flags.word("--device");
  if (word.empty() || word == "auto") return std::nullopt;
  if (word.starts_with("cuda:"))
    return Device::cuda(static_cast<int>(parse_integer("--device's number", word.substr(5))));
  flags.require(has_word("cuda sim cpu", word), "--device", "must be auto, cuda, cuda:N, sim or cpu");
  return word == "cuda" ? Device::cuda() : word == "sim" ? Device::sim() : Device::cpu();
}

/// 90 for "sm_90", and 0 if the flag was not given.
int parse_arch(const Flags& flags) {
  const std::string word = flags.word("--arch");
  for (const int arch : {80, 86, 89, 90}) {
    if (has_word(fmt::format("{0} sm_{0} sm{0}", arch), word == "sm_90a" ? "90" : word)) return arch;
  }
  flags.require(!flags.has("--arch"), "--arch", "must be sm_80, sm_86, sm_89 or sm_90");
  return 0;
}

void check_cpu(const Flags& flags, bool needs_kernels) {
  refuse_if(needs_kernels,
            "{}he cpu device has no kernels, schedules or architectures to choose from: use --device=sim",
            parse_device(flags) ? "T" : "No GPU was found, and t");
  if (flags.has("--sm_limit")) complain("--sm_limit has no effect on the cpu device");
  if (flags.has("--fast_accum")) complain("--fast_accum has no effect on the cpu device");
}

Run plan_run(const Target& target, const Workload& workload, const Options& options) {
  Run run{options};
  run.options.arch = target.arch;
  if (workload.is_gemm()) {
    const Problem problem = problem_of(workload, target.gpu);
    const CallName name(call_name(workload));
    run.assembly = std::make_shared<const Assembly>(assemble_for(problem, target.gpu, preferences_of(options)));
    if (run.assembly->choice) run.schedule = run.assembly->choice->schedule;
  }
  run.plans = run.assembly && !workload.packing ? Plans{std::make_shared<const Plan>(plan_of(*run.assembly))}
                                                : plans_of(workload, target.gpu, run.options, without_memory);
  for (const auto& plan : run.plans) {
    run.launches += plan->launches.size();
    run.workspace_bytes = std::max(run.workspace_bytes, plan->workspace_bytes);
  }
  run.kernel = target.gpu == nullptr ? "cpu" : fmt::format("{} launch{}", run.launches, run.launches == 1 ? "" : "es");
  if (run.assembly) run.kernel = run.plans[0]->main_kernel.empty() ? "none" : run.plans[0]->main_kernel;
  return run;
}

}  // namespace

Target Target::for_running(const Flags& flags, bool narrows, bool may_simulate) {
  const std::optional<Device> asked = parse_device(flags);
  const int arch = parse_arch(flags);
  const Device fallback = (narrows || arch != 0) && may_simulate ? Device::sim() : Device::cpu();
  const Device device = asked ? *asked : (cuda_device_count() > 0 ? Device::cuda() : fallback);
  if (device == Device::cpu()) check_cpu(flags, narrows || arch != 0);
  const Gpu* const gpu = gpu_for(device, arch, Purpose::run);
  // On a GPU, an arch would make plan() describe a typical card instead of the one that runs.
  Target target{device, device == Device::sim() ? arch : 0, gpu, std::make_unique<Machine>(device)};
  if (gpu == nullptr) {
    target.description = fmt::format("Device: cpu{}. Times are host times.",
                                     asked ? "" : " (no GPU was found, so this falls back to the CPU)");
  } else if (device == Device::sim()) {
    target.description =
        fmt::format("Device: sim (sm_{}, {} SMs{}). Times are host times of the simulator, not a GPU's.", gpu->arch,
                    gpu->sms, asked ? "" : "; no GPU was found, so this falls back to the simulator");
  } else {
    target.description =
        fmt::format("Device: {} ({}, sm_{}, {} SMs)", device_name(device), gpu->name, gpu->arch, gpu->sms);
    // A trace shows no kernels but the call's.
    target.machine = make_gpu_machine(device.index, parse_mode(flags) == Mode::trace);
  }
  say_line(target.description);
  return target;
}

Target Target::for_planning(const Flags& flags, bool narrows) {
  const Device device = parse_device(flags).value_or(Device::cuda());
  int arch = parse_arch(flags);
  if (device == Device::cpu()) check_cpu(flags, narrows || arch != 0);
  if (device == Device::cuda() && arch == 0 && cuda_device_count() == 0) {
    complain("no GPU was found, so this is for a typical sm_90; --arch chooses another");
    arch = 90;
  }
  return {device, arch, gpu_for(device, arch, Purpose::plan)};
}

const Gpu& Target::require_gpu(std::string_view command) const {
  refuse_if(gpu == nullptr, "{} works on kernels, and the cpu device has none: use cuda or sim", command);
  return *gpu;
}

void Target::check(const Workload& workload) const {
  if (workload.operation == &kQuantize && gpu != nullptr && gpu->arch < 89) {
    throw UsageError("the GPU is sm_{}, but --operation=quantize needs sm_89 or later", gpu->arch);
  }
  workload.is_gemm() ? static_cast<void>(problem_of(workload, gpu)) : static_cast<void>(plan_run(*this, workload, {}));
}

std::vector<Candidate> Target::matching(const Workload& workload, const Choice& choice) const {
  const Problem problem = problem_of(workload, &require_gpu("--kernels"));
  const CallName name(call_name(workload));
  Preferences preferences = preferences_of(choice.options);
  if (choice.kernels.empty()) return candidates(problem, *gpu, preferences);

  std::vector<Candidate> found;
  std::vector<std::string> earlier;
  std::exception_ptr refusal;
  for (const std::string& pattern : choice.kernels) {
    preferences.kernel = pattern;
    try {
      for (const Candidate& candidate : candidates(problem, *gpu, preferences)) {
        if (earlier.empty() || !matches_any(earlier, kernel_name(candidate.kernel))) found.push_back(candidate);
      }
      earlier.push_back(pattern);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::no_kernel) throw;
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (found.empty() && refusal) std::rethrow_exception(refusal);
  // One pattern's candidates keep the planner's own order.
  if (choice.kernels.size() > 1)
    std::ranges::stable_sort(found, {}, [](auto& each) { return each.estimate.microseconds; });
  return found;
}

Run Target::best_run(const Workload& workload, const Choice& choice) const {
  const auto found = choice.kernels.size() > 1 ? matching(workload, choice) : std::vector<Candidate>();
  if (!found.empty()) return forced_run(workload, choice, found.front());
  Options options = choice.options;
  if (!choice.kernels.empty()) options.kernel = choice.kernels.front();
  return plan_run(*this, workload, options);
}

Run Target::forced_run(const Workload& workload, const Choice& choice, const Candidate& candidate) const {
  Options options = choice.options;
  options.kernel = kernel_name(candidate.kernel);
  options.schedule = candidate.schedule;
  return plan_run(*this, workload, options);
}

std::optional<std::string> Target::build(std::span<const Run> runs) const {
  if (device.kind != Device::Kind::cuda) return std::nullopt;
  KernelSet kernels;
  for (const Run& run : runs) {
    for (const auto& plan : run.plans) kernels.add(*plan);
  }
  std::vector<KernelSource> sources = kernels.sources();
  if (machine) sources.push_back(check_kernels_source(gpu->arch));
  for (const auto& [registers, faults] : precompile(sources)) {
    if (registers == 0 && !faults.empty()) return faults.front();
  }
  return std::nullopt;
}

}  // namespace raddle::detail::cli
