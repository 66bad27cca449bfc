// The commands that run nothing.
#include <bit>

#include "cli/commands/commands.hpp"
#include "cli/commands/outcome.hpp"
#include "cli/commands/selection.hpp"
#include "cli/commands/settings.hpp"
#include "cli/input/suite.hpp"
#include "cli/layout/expression.hpp"
#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

void describe_device(const Flags& flags) {
  const Gpu* gpu = Target::for_running(flags, false, true).gpu();
  if (gpu == nullptr) return say("  It is no GPU: it has no SMs, shared memory or kernels.");
  std::vector<std::string> clusters;
  for (std::size_t size = 2; size < gpu->clusters.size(); ++size) {
    if (gpu->clusters[size] != 0) clusters.push_back(fmt::format("{} of {}", gpu->clusters[size], size));
  }
  say("  name           {}", gpu->name);
  say("  architecture   sm_{}", gpu->arch);
  say("  SMs            {}", gpu->sms);
  say("  shared memory  {} bytes a block, {} an SM", gpu->shared_bytes_per_block, gpu->shared_bytes_per_sm);
  say("  L2             {} bytes", gpu->l2_bytes);
  say("  DRAM           {:.0f} GB/s at its peak", gpu->dram_bytes_per_second / 1e9);
  say("  clusters       {}", clusters.empty() ? "none" : joined(clusters, ", ") + " blocks at once");
}

/// The flags once for each input type and each storage order of A, B and D.
std::vector<Flags> every_type_and_order(const Flags& flags) {
  if (flags.has("--A") || flags.has("--B") || flags.has("--D")) {
    throw UsageError("--all chooses the types and orders itself, so --A, --B and --D cannot be given with it");
  }
  std::vector<Flags> variants;
  for (const std::string_view type : {"bf16", "f16", "tf32", "f32", "f64", "s8", "e4m3", "e5m2"}) {
    const Flags base = has_word("e4m3 e5m2", type) ? flags : without_fp8(flags);
    for (unsigned orders = 0; orders < 8; ++orders) {
      const auto tensor = [orders](std::string_view name, unsigned bit) {
        return fmt::format("{}:{}", name, (orders & bit) != 0 ? "column" : "row");
      };
      variants.push_back(base.with({{"--A", tensor(type, 1)}, {"--B", tensor(type, 2)}, {"--D", tensor("*", 4)}}));
    }
  }
  return variants;
}

std::vector<KernelConfig> matching_kernels(const Flags& flags, const Target& target) {
  const Gpu& gpu = target.require_gpu("kernels");
  if (parse_operation(flags).kind != Operation::Kind::gemm) flags.refuse("--operation", "must be gemm or grouped_gemm");
  const std::vector<std::string> patterns = flags.patterns("--kernels");
  const bool all = flags.boolean("--all");
  std::vector<KernelConfig> kernels;
  std::set<std::string> seen;
  for (const Flags& variant : all ? every_type_and_order(flags) : std::vector{flags}) {
    const Sweep sweep(variant);
    for (std::size_t index = 0; index < sweep.size(); ++index) {
      try {
        for (const KernelConfig& kernel : known_kernels(target.problem(sweep[index]), gpu)) {
          const std::string name = kernel_name(kernel);
          if (matches_any(patterns, name) && seen.insert(name).second) kernels.push_back(kernel);
        }
      } catch (const Error& error) {
        // An epilogue need not suit every type.
        if (!all || error.kind() != Error::Kind::unsupported_type) throw;
      }
    }
  }
  if (!kernels.empty()) return kernels;
  throw UsageError("no kernel for these types and orders matches --kernels={}",
                   quoted_text(patterns.empty() ? "*" : flags["--kernels"]));
}

int check_kernels(std::span<const KernelConfig> kernels) {
  constexpr std::size_t kBatch = 64;  // so that a long check shows progress
  Precompiler precompiler;
  Progress progress(kernels.size(), "kernels checked");
  std::size_t faulty = 0;
  for (std::size_t first = 0; first < kernels.size(); first += kBatch) {
    const auto batch = kernels.subspan(first, std::min(kBatch, kernels.size() - first));
    for (const KernelConfig& kernel : batch) precompiler.add(kernel_of(kernel).source);
    precompiler.build();
    for (const KernelConfig& kernel : batch) {
      const std::string name = kernel_of(kernel).source.name;
      const cuda::Diagnosis diagnosis = precompiler.diagnosis(name);
      say("{:<5} {:>3} registers  {}", diagnosis.faults.empty() ? "ok" : "FAULT", diagnosis.registers, name);
      for (const std::string& fault : diagnosis.faults) say("      {}", fault);
      if (!diagnosis.faults.empty()) ++faulty;
    }
    progress.advance(batch.size());
  }
  say("{} kernels checked, {} with faults", kernels.size(), faulty);
  return faulty == 0 ? 0 : kExitFailure;
}

/// Those of its plans or, with `any_m`, all that it needs for any number of tokens.
void add_kernels(KernelSet& kernels, const Target& target, const Workload& workload, const Choice& choice, bool any_m) {
  if (any_m && workload.is_layer()) return add_for_any_use(kernels, sketch_of(workload), *target.gpu(), choice.options);
  Preferences preferences = preferences_of(choice.options);
  // A plan follows only the tuning file's entries for its own GPU, which the machine that warms may lack.
  if (workload.is_gemm() && choice.kernels.empty()) {
    for (const Kernel* kernel : tuned_kernels(target.problem(workload), *target.gpu(), preferences))
      kernels.add(kernel);
  }
  if (any_m && workload.is_gemm()) {
    for (const std::string& pattern : choice.kernels.empty() ? std::vector<std::string>{""} : choice.kernels) {
      preferences.kernel = pattern;
      for (const Kernel* kernel : kernels_for_any_m(target.problem(workload), *target.gpu(), preferences))
        kernels.add(kernel);
    }
    if (!workload.packing) return;  // where no kernel decodes the weight, another expands it first
  }
  for (const auto& plan : target.best_run(workload, choice).plans) kernels.add(*plan);
}

void draw_plan(const NamedFile& svg, const Workload& workload, const Run& run) {
  if (workload.operation != &kGemm) {
    throw UsageError("--svg is for --operation=gemm{}",
                     workload.grouped() ? ": grouped tiles are dealt out on the device" : "");
  }
  const GemmLaunch* step = run.gemm_launch();
  if (step == nullptr) throw UsageError("--svg draws a kernel's tiles, but here no kernel runs");
  const Gpu& gpu = *run.assembly->gpu;
  const std::string title = fmt::format("{}, {}, on {}", shape_text(workload), input_type_text(workload), gpu.name);
  const Xml picture = wave_picture(*step, gpu, title, run.label());
  OutputFile(svg).write(markup(picture));
}

}  // namespace

int describe_devices(const Flags& flags) {
  const int gpus = flags.has("--device") ? 0 : cuda_device_count();
  if (gpus == 0) describe_device(flags);
  for (int index = 0; index < gpus; ++index) describe_device(flags.with({{"--device", fmt::format("cuda:{}", index)}}));
  return 0;
}

int explain_command(const Flags& flags) {
  const NamedFile svg{"--svg", flags["--svg"]};
  check_outputs({svg}, {{"--problem-sizes-file", flags["--problem-sizes-file"]}});
  std::vector<Request> requests = read_requests(flags);
  const Target target = Target::for_planning(flags);
  report_unused_flags(flags, target.device());
  settle_cutlass_kernels(requests, target);
  const bool draws = flags.has("--svg");
  if (draws && (requests[0].sweeps.size() > 1 || requests[0].size > 1)) {
    throw UsageError("--svg draws one plan, but the flags ask for several");
  }
  for (const char* gap = ""; const Sweep& sweep : requests[0].sweeps) {
    for (std::size_t index = 0; index < sweep.size(); ++index) {
      const Run run = target.best_run(sweep[index], sweep.choice(index));
      if (draws) draw_plan(svg, sweep[index], run);
      for (const auto& plan : run.plans) say_line(std::exchange(gap, "\n") + explain(*plan));
      if (run.is_tuned()) say("The kernel and the schedule come from the file that {} names.", kTuningFileVariable);
    }
  }
  return 0;
}

int kernels_command(const Flags& flags) {
  const std::vector<KernelConfig> kernels = matching_kernels(flags, Target::for_planning(flags));
  if (flags.boolean("--check")) return check_kernels(kernels);
  for (const KernelConfig& kernel : kernels) say_line(kernel_name(kernel));
  complain(
      "this list is from the whole catalogue; the planner uses a part of it unasked, and --kernels reaches the rest");
  return 0;
}

int warm_command(const Flags& flags) {
  const CallName name("warm");
  const Target target = Target::for_planning(flags);
  if (target.device().kind != Device::Kind::cuda) {
    throw UsageError("--device is {}, but warm builds kernels for a GPU: use --arch instead",
                     device_name(target.device()));
  }
  KernelSet kernels;
  if (flags.has("suite")) {
    const Choice choice = parse_choice(flags);
    for (const SuiteRow& row : read_suite(flags)) add_kernels(kernels, target, row.workload, choice, false);
  } else {
    const bool any_m = !flags.has("--m") && !flags.has("--problem-sizes") && !flags.has("--problem-sizes-file");
    std::vector<Request> requests = read_requests(any_m ? flags.with({{"--m", "1024"}}) : flags);
    settle_cutlass_kernels(requests, target);
    for (const Sweep& sweep : requests[0].sweeps) {
      for (std::size_t index = 0; index < sweep.size(); ++index)
        add_kernels(kernels, target, sweep[index], sweep.choice(index), any_m);
    }
  }
  const std::vector<KernelSource> sources = kernels.sources();
  std::optional<Progress> progress;
  const std::size_t compiled = cuda::warm(sources, [&](std::size_t done, std::size_t total) {
    if (done > 0) return progress->advance();
    progress.emplace(total, "kernels built");
  });
  progress.reset();
  for (const KernelSource& source : sources) say_line(source.name);
  say("{} kernels for sm_{} are ready; {} had to be compiled into {}", sources.size(), target.gpu()->arch, compiled,
      cache_directory().string());
  return 0;
}

int layout_command(const Flags& flags) {
  const NamedFile svg{"--svg", flags["--svg"]};
  check_outputs({svg});
  const i64 element_bytes = flags.integer("--element-bytes", 2, 1, 16);
  if (!std::has_single_bit(static_cast<u64>(element_bytes)))
    flags.refuse("--element-bytes", "must be 1, 2, 4, 8 or 16");
  try {
    const layout::Evaluation result = layout::evaluate_expression(flags["expression"]);
    if (flags.has("--svg")) {
      const Xml picture = bank_picture(result.value, static_cast<int>(element_bytes));
      OutputFile(svg).write(markup(picture));
    }
    say("{}\n{}", result.text, result.table);
    return 0;
  } catch (const layout::LayoutError& error) {
    throw UsageError("layout: {}", error.what());
  }
}

}  // namespace raddle::detail::cli
