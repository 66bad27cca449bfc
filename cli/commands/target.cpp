#include "cli/commands/target.hpp"

#include "cli/check/source.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

/// Absent for `auto`.
std::optional<Device> parse_device(const Flags& flags) {
  const std::string word = flags.word("--device");
  if (word.empty() || word == "auto") return std::nullopt;
  if (word == "cuda") return Device::cuda();
  if (word.starts_with("cuda:") && word != "cuda:") {
    return Device::cuda(static_cast<int>(parse_integer("--device's number", word.substr(5))));
  }
  if (word == "sim") return Device::sim();
  if (word == "cpu") return Device::cpu();
  flags.refuse("--device", "must be auto, cuda, cuda:N, sim or cpu");
}

/// 90 for "sm_90", and 0 if the flag was not given.
int parse_arch(const Flags& flags) {
  const std::string word = flags.word("--arch");
  for (const int arch : {80, 86, 89, 90}) {
    if (has_word(fmt::format("{0} sm_{0} sm{0}", arch), word == "sm_90a" ? "90" : word)) return arch;
  }
  if (flags.has("--arch")) flags.refuse("--arch", "must be sm_80, sm_86, sm_89 or sm_90");
  return 0;
}

[[noreturn]] void refuse_cpu(bool asked) {
  throw UsageError("{}he cpu device has no kernels, schedules or architectures to choose from: use --device=sim",
                   asked ? "T" : "No GPU was found, and t");
}

const char* call_name(const Workload& gemm) {
  return gemm.packing ? "linear" : gemm.grouped() ? "grouped_gemm" : "gemm";
}

Call planned_call(const Workload& workload, Device device, const Options& options) {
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

std::string Run::kernel() const {
  if (!assembly)
    return plans[0]->gpu == nullptr ? "cpu" : fmt::format("{} launch{}", launches(), launches() == 1 ? "" : "es");
  return plans[0]->main_kernel.empty() ? "none" : plans[0]->main_kernel;
}

std::size_t Run::launches() const {
  std::size_t count = 0;
  for (const auto& plan : plans) count += plan->launches.size();
  return count;
}

std::size_t Run::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const auto& plan : plans) bytes = std::max(bytes, plan->workspace_bytes);
  return bytes;
}

const GemmLaunch* Run::gemm_launch() const { return assembly && assembly->gemm ? &*assembly->gemm : nullptr; }

Schedule Run::schedule() const { return assembly && assembly->choice ? assembly->choice->schedule : Schedule{}; }

bool Run::is_tuned() const { return assembly && assembly->preferences != preferences_of(options); }

std::string Run::label() const {
  if (!assembly || !assembly->choice) return kernel();
  const Schedule chosen = schedule();
  return fmt::format("{} {}/{} {}/{}", kernel(), name_of(chosen.split), chosen.slices, name_of(chosen.raster),
                     chosen.raster_group);
}

Target Target::for_running(const Flags& flags, bool narrows, bool may_simulate) {
  const std::optional<Device> asked = parse_device(flags);
  const int arch = parse_arch(flags);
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

Target Target::for_planning(const Flags& flags, bool narrows) {
  const std::optional<Device> asked = parse_device(flags);
  int arch = parse_arch(flags);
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
  const CallName name(call_name(workload));
  if (workload.packing) return problem_of(linear_call(unbound_views(workload, device_), {}).op, gpu_);
  return planned_call(workload, device_, {.allow_tf32 = workload.tf32, .fast_accum = workload.fp8.fast_accum}).op;
}

void Target::check(const Workload& workload) const {
  if (workload.operation == &kQuantize && gpu_ != nullptr && gpu_->arch < 89) {
    throw UsageError("the GPU is sm_{}, but --operation=quantize needs sm_89 or later", gpu_->arch);
  }
  workload.is_gemm() ? static_cast<void>(problem(workload)) : static_cast<void>(plan_run(workload, {}));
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
    std::ranges::stable_sort(found, {}, [](const Candidate& each) { return each.estimate.microseconds; });
  }
  return found;
}

Run Target::plan_run(const Workload& workload, Options options) const {
  options.arch = arch_;
  options.allow_tf32 = workload.tf32;
  options.fast_accum = workload.fp8.fast_accum;
  if (!workload.is_gemm()) {
    const DryRun dry(gpu_);
    call_on(workload, without_memory, options);
    return {options, nullptr, dry.plans()};
  }
  const CallName name(call_name(workload));
  if (workload.packing) {
    const ValidCall<LinearPass> call = linear_call(unbound_views(workload, device_), options);
    const auto plan = plan_of(call, options);
    const Assembly assembly = assemble_for(problem_of(call.op, gpu_), gpu_, preferences_of(options));
    return {options, std::make_shared<const Assembly>(assembly), {plan}};
  }
  const auto assembly =
      std::make_shared<const Assembly>(assembly_of(planned_call(workload, device_, options), options));
  return {options, assembly, {std::make_shared<const Plan>(plan_of(*assembly))}};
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

void Target::add_kernels(Precompiler& precompiler, const Plans& plans) const {
  if (device_.kind != Device::Kind::cuda) return;
  precompiler.add(check_kernels_source(gpu_->arch));
  precompiler.add(plans);
}

}  // namespace raddle::detail::cli
