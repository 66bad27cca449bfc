#include "cli/commands/target.hpp"

#include <algorithm>
#include <exception>

#include "cli/check/source.hpp"
#include "cli/commands/report.hpp"
#include "cli/input/groups.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// Absent for `auto`.
std::optional<Device> parse_device(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word.empty() || word == "auto") return std::nullopt;
  if (word == "cuda") return Device::cuda();
  if (word.starts_with("cuda:") && word != "cuda:") {
    return Device::cuda(static_cast<int>(parse_integer("--device's number", word.substr(5), 0, 0)));
  }
  if (word == "sim") return Device::sim();
  if (word == "cpu") return Device::cpu();
  throw UsageError("--device is {}, but must be auto, cuda, cuda:N, sim or cpu", quoted_text(text));
}

[[noreturn]] void refuse_cpu(bool asked) {
  throw UsageError("{}he cpu device has no kernels, schedules or architectures to choose from: use --device=sim",
                   asked ? "T" : "No GPU was found, and t");
}

Call planned_call(const Workload& workload, Device device, const Options& options) {
  const CallName name(workload.grouped() ? "grouped_gemm" : "gemm");
  const Views views = unbound_views(workload, device);
  if (workload.form == Form::list) return validate_list(list_of(workload, views), options);
  if (workload.grouped()) {
    return validate_groups(views.a, views.b, views.d, groups_of(views), views.epilogue, options);
  }
  return validate(views.a, views.b, views.d, views.epilogue, options);
}

Problem problem_of(const LinearPass& pass, const Gpu* gpu) {
  PlanBuilder unused(gpu, {});
  return gemm_of(unused, pass).problem;
}

}  // namespace

std::string Run::kernel() const { return plan->main_kernel.empty() ? "none" : plan->main_kernel; }

const GemmLaunch* Run::gemm_launch() const { return assembly && assembly->gemm ? &*assembly->gemm : nullptr; }

Schedule Run::schedule() const { return assembly->choice ? assembly->choice->schedule : Schedule{}; }

bool Run::is_tuned() const { return assembly && assembly->preferences != preferences_of(options); }

std::string Run::label() const {
  if (!assembly->choice) return kernel();
  const Schedule chosen = schedule();
  return fmt::format("{} {}/{} {}/{}", kernel(), name_of(chosen.split), chosen.slices, name_of(chosen.raster),
                     chosen.raster_group);
}

Target Target::for_running(const DeviceFlags& flags, bool narrows, bool may_simulate) {
  const std::optional<Device> asked = parse_device(flags.device);
  const int arch = parse_arch(flags.arch);
  const bool needs_kernels = narrows || arch != 0;
  const Device fallback = needs_kernels && may_simulate ? Device::sim() : Device::cpu();
  const Device device = asked ? *asked : (cuda_device_count() > 0 ? Device::cuda() : fallback);
  if (device == Device::cpu() && needs_kernels) refuse_cpu(asked.has_value());
  const Gpu* gpu = gpu_for(device, arch, Purpose::run);
  // On a GPU, an arch would make plan() describe a typical card instead of the one that runs.
  Target target(device, device == Device::sim() ? arch : 0, gpu);
  if (gpu == nullptr) {
    target.description_ = fmt::format("Device: cpu{}. Times are host times.",
                                      asked ? "" : " (no GPU was found, so this falls back to the CPU)");
  } else if (device == Device::sim()) {
    target.description_ =
        fmt::format("Device: sim (sm_{}, {} SMs{}). Times are host times of the simulator, not a GPU's.", gpu->arch,
                    gpu->sms, asked ? "" : "; no GPU was found, so this falls back to the simulator");
  } else {
    target.description_ =
        fmt::format("Device: {} ({}, sm_{}, {} SMs)", device_name(device), gpu->name, gpu->arch, gpu->sms);
  }
  say_line(target.description_);
  return target;
}

Target Target::for_planning(const DeviceFlags& flags, bool narrows) {
  const std::optional<Device> asked = parse_device(flags.device);
  int arch = parse_arch(flags.arch);
  const Device device = asked.value_or(Device::cuda());
  if (device == Device::cpu() && (narrows || arch != 0)) refuse_cpu(true);
  if (device == Device::cuda() && arch == 0 && cuda_device_count() == 0) {
    complain("no GPU was found, so this is for a typical sm_90; --arch chooses another");
    arch = 90;
  }
  return {device, arch, gpu_for(device, arch, Purpose::plan)};
}

const Gpu& Target::require_gpu(std::string_view command) const {
  if (gpu_ == nullptr) throw UsageError("{} works on kernels, and the cpu device has none: use cuda or sim", command);
  return *gpu_;
}

std::unique_ptr<Machine> Target::make_machine(Filling filling) const {
  return device_.kind == Device::Kind::cuda ? make_gpu_machine(device_.index, filling) : make_host_machine(device_);
}

Problem Target::problem(const Workload& workload) const {
  if (workload.packing) {
    const CallName name("linear");
    return problem_of(linear_call(unbound_views(workload, device_), {}).op, gpu_);
  }
  return planned_call(workload, device_, {.allow_tf32 = workload.tf32, .fast_accum = workload.fp8.fast_accum}).op;
}

std::vector<Candidate> Target::matching(const Workload& workload, const Choice& choice) const {
  const Gpu& gpu = require_gpu("--kernels");
  const Problem normalised = problem(workload);
  Preferences preferences = preferences_of(choice.options);
  if (choice.kernels.empty()) return candidates(normalised, gpu, preferences);

  std::vector<Candidate> found;
  std::vector<std::string> earlier;
  std::exception_ptr refusal;
  for (const std::string& pattern : choice.kernels) {
    preferences.kernel = pattern;
    try {
      for (const Candidate& candidate : candidates(normalised, gpu, preferences)) {
        if (earlier.empty() || !matches_any(earlier, kernel_name(candidate.kernel))) found.push_back(candidate);
      }
      earlier.push_back(pattern);
    } catch (const Error& error) {
      if (!is_no_match(error)) throw;
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (found.empty() && refusal) std::rethrow_exception(refusal);
  // One pattern's candidates keep the planner's own order.
  if (choice.kernels.size() > 1) {
    std::stable_sort(found.begin(), found.end(), [](const Candidate& one, const Candidate& other) {
      return one.estimate.microseconds < other.estimate.microseconds;
    });
  }
  return found;
}

Run Target::plan_run(const Workload& workload, Options options) const {
  options.arch = arch_;
  options.allow_tf32 = workload.tf32;
  options.fast_accum = workload.fp8.fast_accum;
  if (workload.packing) {
    const CallName name("linear");
    const ValidCall<LinearPass> call = linear_call(unbound_views(workload, device_), options);
    auto plan = plan_of(call, options);
    auto assembly =
        std::make_shared<const Assembly>(assemble_for(problem_of(call.op, gpu_), gpu_, preferences_of(options)));
    return {std::move(options), std::move(assembly), std::move(plan)};
  }
  const CallName name(workload.grouped() ? "grouped_gemm" : "gemm");
  auto assembly = std::make_shared<const Assembly>(assembly_of(planned_call(workload, device_, options), options));
  auto plan = std::make_shared<const Plan>(plan_of(*assembly));
  return {std::move(options), std::move(assembly), std::move(plan)};
}

Run Target::best_run(const Workload& workload, const Choice& choice) const {
  if (choice.kernels.size() > 1) {
    const std::vector<Candidate> found = matching(workload, choice);
    if (!found.empty()) return forced_run(workload, choice, found.front());
  }
  Options options = choice.options;
  if (!choice.kernels.empty()) options.kernel = choice.kernels.front();
  return plan_run(workload, std::move(options));
}

Run Target::forced_run(const Workload& workload, const Choice& choice, const Candidate& candidate) const {
  Options options = choice.options;
  options.kernel = kernel_name(candidate.kernel);
  options.schedule = candidate.schedule;
  return plan_run(workload, std::move(options));
}

void Target::add_kernels(Precompiler& precompiler, const Run& run) const {
  if (device_.kind != Device::Kind::cuda) return;
  precompiler.add(check_kernels_source(gpu_->arch));
  precompiler.add(*run.plan);
}

}  // namespace raddle::detail::cli
