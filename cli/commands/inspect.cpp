// The commands that run no GEMM.
#include <algorithm>
#include <bit>
#include <set>

#include "cli/commands/commands.hpp"
#include "cli/commands/other_plans.hpp"
#include "cli/commands/report.hpp"
#include "cli/commands/selection.hpp"
#include "cli/commands/unused_flags.hpp"
#include "cli/input/suite.hpp"
#include "cli/layout/expression.hpp"
#include "cli/output/progress.hpp"
#include "cli/pictures/banks.hpp"
#include "cli/pictures/waves.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

std::string_view without_last_newline(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  return text;
}

void require_nvrtc_target(const Target& target, std::string_view what) {
  if (target.device().kind == Device::Kind::cuda) return;
  throw UsageError("--device is {}, but {} builds kernels for a GPU: use --arch instead", device_name(target.device()),
                   what);
}

/// The problem flags once for each input type and each storage order of A, B and D.
std::vector<ProblemFlags> every_type_and_order(const ProblemFlags& flags) {
  if (!flags.a.empty() || !flags.b.empty() || !flags.d.empty()) {
    throw UsageError("--all chooses the types and orders itself, so --A, --B and --D cannot be given with it");
  }
  std::vector<ProblemFlags> variants;
  for (const char* type : {"bf16", "f16", "tf32", "f32", "f64", "s8", "e4m3", "e5m2"}) {
    for (unsigned orders = 0; orders < 8; ++orders) {
      const auto order = [orders](unsigned bit) { return (orders & bit) != 0 ? "column" : "row"; };
      ProblemFlags& variant = variants.emplace_back(flags);
      variant.a = fmt::format("{}:{}", type, order(1));
      variant.b = fmt::format("{}:{}", type, order(2));
      variant.d = fmt::format("*:{}", order(4));
      if (!is_fp8(parse_dtype(type).a.type)) variant.drop_fp8();
    }
  }
  return variants;
}

std::vector<KernelConfig> matching_kernels(const Flags& flags, const Target& target) {
  const Gpu& gpu = target.require_gpu("kernels");
  const std::vector<std::string> patterns = parse_patterns("--kernels", flags.choice.kernels);
  const bool all = parse_boolean("--all", flags.all, false);
  std::vector<KernelConfig> kernels;
  std::set<std::string> seen;
  for (const ProblemFlags& variant : all ? every_type_and_order(flags.problem) : std::vector{flags.problem}) {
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
  if (kernels.empty()) {
    throw UsageError("no kernel for these types and orders matches --kernels={}",
                     quoted_text(patterns.empty() ? "*" : flags.choice.kernels));
  }
  return kernels;
}

int check_kernels(const std::vector<KernelConfig>& kernels) {
  constexpr std::size_t kBatch = 64;  // so that a long check shows progress
  Precompiler precompiler;
  Progress progress(kernels.size(), "kernels checked");
  std::size_t faulty = 0;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    precompiler.add(kernels[index]);
    if ((index + 1) % kBatch != 0 && index + 1 != kernels.size()) continue;
    for (const auto& [name, diagnosis] : precompiler.build()) {
      say("{:<5} {:>3} registers  {}", diagnosis.faults.empty() ? "ok" : "FAULT", diagnosis.registers, name);
      for (const std::string& fault : diagnosis.faults) say("      {}", fault);
      if (!diagnosis.faults.empty()) ++faulty;
      progress.advance();
    }
  }
  say("{} kernels checked, {} with faults", kernels.size(), faulty);
  return faulty == 0 ? 0 : kExitFailure;
}

void add_kernels_for_any_m(KernelSet& kernels, const Target& target, const Workload& workload, const Choice& choice) {
  Preferences preferences = preferences_of(choice.options);
  for (const std::string& pattern : choice.kernels.empty() ? std::vector<std::string>{""} : choice.kernels) {
    preferences.kernel = pattern;
    for (const Kernel* kernel : kernels_for_any_m(target.problem(workload), *target.gpu(), preferences)) {
      kernels.add(kernel);
    }
  }
  // Where no kernel decodes the weight, another expands it first.
  if (workload.packing) kernels.add(*target.best_run(workload, choice).plan);
}

void draw_plan(const std::string& path, const Workload& workload, const Run& run) {
  if (workload.grouped()) throw UsageError("--svg is for --operation=gemm: grouped tiles are dealt out on the device");
  const GemmLaunch* step = run.gemm_launch();
  if (step == nullptr) throw UsageError("--svg draws a kernel's tiles, but here no kernel runs");
  const Gpu& gpu = *run.assembly->gpu;
  const std::string title = fmt::format("{}, {}, on {}", shape_text(workload), input_type_text(workload), gpu.name);
  const std::string picture = wave_picture(*step, gpu, title, run.label());
  OutputFile("--svg", path).write(picture);
}

int parse_element_bytes(std::string_view text) {
  const std::int64_t bytes = text.empty() ? 2 : to_integer(trim(text)).value_or(0);
  if (bytes > 0 && bytes <= 16 && std::has_single_bit(static_cast<unsigned>(bytes))) return static_cast<int>(bytes);
  throw UsageError("--element-bytes is {}, but must be 1, 2, 4, 8 or 16", quoted_text(text));
}

int explain_others(const Flags& flags) {
  if (!flags.svg.empty()) throw UsageError("--svg is for --operation=gemm");
  const auto plans = other_plans(flags, Target::for_planning(flags.device));
  for (const auto& plan : plans) {
    if (&plan != plans.data()) say("");
    say_line(without_last_newline(explain(*plan)));
  }
  return 0;
}

int build_into_cache(const KernelSet& kernels, const Target& target) {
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

int warm_others(const Flags& flags) {
  const Target target = Target::for_planning(flags.device);
  require_nvrtc_target(target, "warm");
  return build_into_cache(other_kernels(flags, target), target);
}

}  // namespace

int explain_command(const Flags& flags) {
  if (!is_gemm(flags.problem)) return explain_others(flags);
  check_outputs({{"--svg", flags.svg}}, {{"--problem-sizes-file", flags.problem.problem_sizes_file}});
  const Sweep plain = plain_sweep(flags.problem, flags.choice);
  const Target target = Target::for_planning(flags.device);
  report_unused_flags(flags, target.device());
  const std::vector<Sweep> sweeps = with_cutlass_kernels(plain, flags.problem, flags.choice, target);
  if (!flags.svg.empty() && (sweeps.size() > 1 || sweeps.front().size() > 1)) {
    throw UsageError("--svg draws one plan, but the flags ask for several");
  }
  for (const Sweep& sweep : sweeps) {
    for (std::size_t index = 0; index < sweep.size(); ++index) {
      const Run run = target.best_run(sweep[index], sweep.choice(index));
      if (!flags.svg.empty()) draw_plan(flags.svg, sweep[index], run);
      if (index > 0 || &sweep != sweeps.data()) say("");
      say_line(without_last_newline(explain(*run.plan)));
      if (run.is_tuned()) say("The kernel and the schedule come from the file that {} names.", kTuningFileVariable);
    }
  }
  return 0;
}

int kernels_command(const Flags& flags) {
  const Target target = Target::for_planning(flags.device);
  const std::vector<KernelConfig> kernels = matching_kernels(flags, target);
  if (parse_boolean("--check", flags.check, false)) return check_kernels(kernels);
  for (const KernelConfig& kernel : kernels) say_line(kernel_name(kernel));
  complain(
      "this list is from the whole catalogue; the planner uses a part of it unasked, and --kernels reaches the rest");
  return 0;
}

int warm_command(const Flags& flags) {
  if (!is_gemm(flags.problem)) return warm_others(flags);
  const std::vector<SuiteRow> suite =
      flags.suite.path.empty() ? std::vector<SuiteRow>{} : read_suite(flags.suite, flags.problem);
  const Sweep sweep(suite.empty() ? flags.problem : ProblemFlags{});
  const Choice choice = parse_choice(flags.choice);
  const Target target = Target::for_planning(flags.device);
  require_nvrtc_target(target, "warm");
  KernelSet kernels;
  for (std::size_t index = 0; index < (suite.empty() ? sweep.size() : suite.size()); ++index) {
    const Workload workload = suite.empty() ? sweep[index] : suite[index].workload;
    if (suite.empty() && flags.problem.m.empty() && !flags.problem.lists_sizes()) {
      add_kernels_for_any_m(kernels, target, workload, choice);
    } else {
      kernels.add(*target.best_run(workload, choice).plan);
    }
  }
  return build_into_cache(kernels, target);
}

int layout_command(const Flags& flags) {
  check_outputs({{"--svg", flags.svg}});
  try {
    const layout::Evaluation result = layout::evaluate_expression(flags.expression);
    if (!flags.svg.empty()) {
      const std::string picture = bank_picture(result.value, parse_element_bytes(flags.element_bytes));
      OutputFile("--svg", flags.svg).write(picture);
    }
    say_line(result.text);
    if (!result.table.empty()) say_line(without_last_newline(result.table));
    return 0;
  } catch (const layout::LayoutError& error) {
    throw UsageError("layout: {}", error.what());
  }
}

}  // namespace raddle::detail::cli
