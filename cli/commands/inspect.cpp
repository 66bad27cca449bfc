// The commands that run nothing.
#include "cli/commands/commands.hpp"
#include "cli/commands/suite_run.hpp"
#include "cli/measure/precompile.hpp"
#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

void describe_device(const Flags& flags) {
  const Gpu* gpu = Target::for_running(flags, false, true).gpu;
  if (gpu == nullptr) return say("  It is no GPU: it has no SMs, shared memory or kernels.");
  std::vector<std::string> clusters;
  for (std::size_t size = 2; size < gpu->clusters.size(); ++size) {
    if (gpu->clusters[size] != 0) clusters.push_back(fmt::format("{} of {}", gpu->clusters[size], size));
  }
  say("  name           {}\n  architecture   sm_{}\n  SMs            {}", gpu->name, gpu->arch, gpu->sms);
  say("  shared memory  {} bytes a block, {} an SM", gpu->shared_bytes_per_block, gpu->shared_bytes_per_sm);
  say("  L2             {} bytes", gpu->l2_bytes);
  say("  DRAM           {:.0f} GB/s at its peak", gpu->dram_bytes_per_second / 1e9);
  say("  clusters       {}", clusters.empty() ? "none" : joined(clusters, ", ") + " blocks at once");
}

/// The flags once for each input type and each storage order of A, B and D.
std::vector<Sweep> every_type_and_order(const Flags& flags) {
  refuse_if(flags.has("--A") || flags.has("--B") || flags.has("--D"),
            "--all chooses the types and orders itself, so --A, --B and --D cannot be given with it");
  std::vector<Sweep> sweeps;
  for (const std::string_view type : {"bf16", "f16", "tf32", "f32", "f64", "s8", "e4m3", "e5m2"}) {
    const std::string both = fmt::format("{0}:row,{0}:column", type);
    const Flags base = has_word("e4m3 e5m2", type) ? flags : without_fp8(flags);
    Sweep& sweep = sweeps.emplace_back(base.with({{"--A", both}, {"--B", both}, {"--D", "*:row,*:column"}}));
    sweep.first_number = sweeps.size() * kMaxProblems;
  }
  return sweeps;
}

int check_kernels(const std::vector<KernelConfig>& kernels) {
  constexpr std::size_t kBatch = 64;  // so that a long check shows progress
  Progress progress(kernels.size(), "kernels checked");
  std::size_t faulty = 0;
  for_each_batch(kernels, kBatch, [&](std::span<const KernelConfig> batch) {
    std::vector<KernelSource> sources(batch.size());
    std::ranges::transform(batch, sources.begin(), [](const KernelConfig& kernel) { return kernel_of(kernel).source; });
    for (auto source = sources.begin(); const auto& [registers, faults] : precompile(sources)) {
      say("{:<5} {:>3} registers  {}", faults.empty() ? "ok" : "FAULT", registers, source++->name);
      for (const std::string& fault : faults) say("      {}", fault);
      if (!faults.empty()) ++faulty;
    }
    progress.advance(batch.size());
  });
  say("{} kernels checked, {} with faults", kernels.size(), faulty);
  return faulty == 0 ? 0 : kExitFailure;
}

/// Those of its plans or, with `any_m`, all that it needs for any number of tokens.
void add_kernels(KernelSet& kernels, const Target& target, const Workload& workload, const Choice& choice, bool any_m) {
  if (any_m && workload.is_layer()) return add_for_any_use(kernels, sketch_of(workload), *target.gpu, choice.options);
  if (workload.is_gemm()) {
    const Problem problem = problem_of(workload, target.gpu);
    for (const std::string& pattern : choice.kernels.empty() ? std::vector<std::string>{""} : choice.kernels) {
      Preferences preferences = preferences_of(choice.options);
      preferences.kernel = pattern;
      // A plan follows only the tuning file's entries for its own GPU, which the machine that warms may lack.
      for (const Kernel* kernel : tuned_kernels(problem, *target.gpu, preferences)) kernels.add(kernel);
      if (!any_m) continue;
      for (const Kernel* kernel : kernels_for_any_m(problem, *target.gpu, preferences)) kernels.add(kernel);
    }
    if (any_m && !workload.packing) return;  // where no kernel decodes the weight, another expands it first
  }
  for (const auto& plan : target.best_run(workload, choice).plans) kernels.add(*plan);
}

void save(const Xml& picture, const std::string& path) { OutputFile(path).write(markup(picture)); }

void draw_plan(const std::string& path, const Workload& workload, const Run& run) {
  refuse_if(workload.operation != &kGemm, "--svg is for --operation=gemm{}",
            workload.grouped() ? ": grouped tiles are dealt out on the device" : "");
  refuse_if(run.gemm_launch() == nullptr, "--svg draws a kernel's tiles, but here no kernel runs");
  const Gpu& gpu = *run.assembly->gpu;
  const std::string types = input_type_text(workload) + (workload.packing ? " by " + b_text(workload) : "");
  const std::string title = fmt::format("{}, {}, on {}", shape_text(workload), types, gpu.name);
  save(wave_picture(*run.gemm_launch(), gpu, title, run.label()), path);
}

}  // namespace

int describe_devices(const Flags& flags) {
  const int gpus = flags.has("--device") ? 0 : cuda_device_count();
  if (gpus == 0) describe_device(flags);
  for (int index = 0; index < gpus; ++index) describe_device(flags.with({{"--device", fmt::format("cuda:{}", index)}}));
  return 0;
}

int explain_command(const Flags& flags) {
  check_outputs({{"--svg", flags["--svg"]}}, {{"--problem-sizes-file", flags["--problem-sizes-file"]}});
  std::vector<Sweep> sweeps = read_sweeps(flags);
  const Target target = Target::for_planning(flags);
  target.settle_stages(sweeps);
  refuse_if(flags.has("--svg") && (sweeps.size() > 1 || sweeps[0].size > 1),
            "--svg draws one plan, but the flags ask for several");
  const char* gap = "";
  for_each_problem(sweeps, [&](const Sweep& sweep, std::size_t index) {
    const Run run = target.best_run(sweep[index], sweep.choice_at(index));
    if (flags.has("--svg")) draw_plan(flags["--svg"], sweep[index], run);
    for (const auto& plan : run.plans) say_line(std::exchange(gap, "\n") + explain(*plan));
    if (run.is_tuned()) say("The kernel and the schedule come from the file that {} names.", kTuningFileVariable);
  });
  return 0;
}

int kernels_command(const Flags& flags) {
  const Target target = Target::for_planning(flags);
  const CallName call("kernels");
  const Gpu& gpu = target.require_gpu("kernels");
  flags.require(parse_operation(flags).kind == Operation::Kind::gemm, "--operation", "must be gemm or grouped_gemm");
  const bool all = flags.boolean("--all");
  std::vector<KernelConfig> kernels;
  std::set<std::string> seen;
  const auto add = [&](const Sweep& sweep, std::size_t index) {
    try {
      for (const KernelConfig& kernel : known_kernels(problem_of(sweep[index], &gpu), gpu)) {
        const std::string name = kernel_name(kernel);
        if (matches_any(sweep.choice.kernels, name) && seen.insert(name).second) kernels.push_back(kernel);
      }
    } catch (const Error& error) {
      if (!all || Outcome::of(error).disposition != Disposition::not_supported) throw;  // some types suit no kernel
    }
  };
  for_each_problem(all ? every_type_and_order(flags) : std::vector{Sweep(flags)}, add);
  refuse_if(kernels.empty(), "no kernel for these sizes, types and orders matches --kernels={}",
            quoted_text(flags.has("--kernels") ? flags["--kernels"] : "*"));
  if (flags.boolean("--check")) return check_kernels(kernels);
  for (const KernelConfig& kernel : kernels) say_line(kernel_name(kernel));
  complain("this is the whole catalogue for that GEMM; the planner uses a part, and --kernels reaches the rest");
  return 0;
}

int warm_command(const Flags& flags) {
  const CallName name("warm");
  const Target target = Target::for_planning(flags);
  flags.require(target.device.kind == Device::Kind::cuda, "--device",
                "warm builds kernels for a GPU: use --arch instead");
  KernelSet kernels;
  if (flags.has("suite")) {
    const Choice choice = parse_choice(flags);
    for (const SuiteRow& row : read_suite(flags)) add_kernels(kernels, target, row.workload, choice, false);
  } else {
    const bool any_m = !flags.has("--m") && !flags.has("--problem-sizes") && !flags.has("--problem-sizes-file");
    std::vector<Sweep> sweeps = read_sweeps(any_m ? flags.with({{"--m", "1024"}}) : flags);
    target.settle_stages(sweeps);
    for_each_problem(sweeps, [&](const Sweep& sweep, std::size_t index) {
      add_kernels(kernels, target, sweep[index], sweep.choice_at(index), any_m);
    });
  }
  const std::vector<KernelSource> sources = kernels.sources();
  std::optional<Progress> progress;
  const std::size_t compiled = cuda::warm(sources, [&](std::size_t done, std::size_t total) {
    done == 0 ? static_cast<void>(progress.emplace(total, "kernels built")) : progress->advance();
  });
  for (const KernelSource& source : sources) say_line(source.name);
  say("{} for sm_{} {} ready; {} had to be compiled into {}", counted(std::ssize(sources), "kernel"), target.gpu->arch,
      sources.size() == 1 ? "is" : "are", compiled, cache_directory().string());
  return 0;
}

int layout_command(const Flags& flags) {
  check_outputs({{"--svg", flags["--svg"]}});
  const auto element_bytes = static_cast<int>(flags.integer("--element-bytes", 2, 1, 16));
  flags.require(16 % element_bytes == 0, "--element-bytes", "must be 1, 2, 4, 8 or 16");
  try {
    const layout::Evaluation result = layout::evaluate_expression(flags["expression"]);
    if (flags.has("--svg")) save(bank_picture(result.value, element_bytes), flags["--svg"]);
    say("{}\n{}", result.text, result.table);
    return 0;
  } catch (const layout::LayoutError& error) {
    throw UsageError("layout: {}", error.what());
  }
}

}  // namespace raddle::detail::cli
