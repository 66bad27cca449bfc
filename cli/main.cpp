// The command line. This is the only file that includes CLI11; values stay text until a command reads them.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "cli/commands/commands.hpp"
#include "cli/commands/report.hpp"
#include "cli/commands/unused_flags.hpp"
#include "cli/input/cutlass_flags.hpp"
#include "cli/text/text.hpp"
#include "raddle/error.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kVersion = "raddle " RADDLE_VERSION;

CLI::Option* add(CLI::App& app, const std::string& name, std::string& value, const char* kind, const char* help) {
  return app.add_option(name, value, help)->type_name(kind);
}

/// Takes --name, --name=true and --name=false.
CLI::Option* add_switch(CLI::App& app, const std::string& name, std::string& value, const char* help) {
  return app.add_flag(name, value, help);
}

/// These go with a suite too.
void add_fp8_mode(CLI::App& app, ProblemFlags& flags) {
  add(app, "--recipe", flags.recipe, "NAME", "fp8 scales: none, tensor, row, block or block_1d (tensor)");
  add_switch(app, "--fast_accum,--fast-accum", flags.fast_accum, "Leave whole fp8 sums to the tensor cores");
}

std::vector<CLI::Option*> add_problem(CLI::App& app, ProblemFlags& flags) {
  return {
      add(app, "--operation,--function", flags.operation, "NAME", "gemm or grouped_gemm (gemm)"),
      add(app, "--m", flags.m, "LIST", "Rows of A and D: numbers, first:last[:step], rand:min:max:count (1024)"),
      add(app, "--n", flags.n, "LIST", "Columns of B and D (1024)"),
      add(app, "--k", flags.k, "LIST", "Columns of A and rows of B (1024)"),
      add(app, "--batch_count,--batch-count", flags.batch_count, "LIST", "Matrices in a batch (1)"),
      add(app, "--num_groups,--num-groups", flags.num_groups, "LIST", "Groups, each of --m, --n and --k (1)"),
      add(app, "--problem-sizes", flags.problem_sizes, "SIZES", "Each group's own sizes: [MxNxK][MxNxK]"),
      add(app, "--problem-sizes-file", flags.problem_sizes_file, "FILE", "Likewise, one MxNxK a line"),
      add(app, "--A", flags.a, "TYPE[:ORDER]", "f16, bf16, tf32, f32, f64, e4m3, e5m2 or s8; row or column (bf16:row)"),
      add(app, "--B", flags.b, "TYPE[:ORDER]",
          "(A's type, column), or a packed weight: int4, int8, fp8, mxfp4, nvfp4 or nf4"),
      add(app, "--group_size,--group-size", flags.group_size, "LIST",
          "How much of a packed weight's K shares a scale (by its format)"),
      add_switch(app, "--zero_points,--zero-points", flags.zero_points, "Give int4 or int8 weights zero points"),
      add(app, "--C", flags.c, "TYPE[:ORDER]", "Read if beta is not 0 (like D)"),
      add(app, "--D", flags.d, "TYPE[:ORDER]",
          "f16, bf16, f32, f64, e4m3, e5m2 or s32 (like C; else by A's type, row)"),
      add(app, "--alpha", flags.alpha, "NUMBER", "Scales A B (1)"),
      add(app, "--beta", flags.beta, "NUMBER", "Scales C (0)"),
      add(app, "--bias", flags.bias, "TYPE[:ORDER]", "Adds a row (1xN) or a column (Mx1) (none)"),
      add(app, "--activation", flags.activation, "NAME", "none, relu, gelu or silu (none)"),
      add(app, "--output_scale,--output-scale", flags.output_scale, "NUMBER", "Scales an fp8 D (1)"),
      add_switch(app, "--amax", flags.amax, "Have an fp8 product find its largest magnitude")};
}

CLI::Option* add_block(CLI::App& app, ProblemFlags& flags) {
  return add(app, "--block", flags.block, "SHAPE",
             "For quantize: 1x128, 128x1, 128x128, 1xall, allx1 or allxall (1x128)");
}

std::vector<CLI::Option*> add_any_operation(CLI::App& app, ProblemFlags& flags) {
  std::vector<CLI::Option*> options = add_problem(app, flags);
  options.front()->description(
      "gemm, grouped_gemm, transpose, quantize, or a layer: linear, moe_experts, gated_mlp or linear_cross_entropy, "
      "with _backward for training (gemm)");
  options.push_back(add_block(app, flags));
  options.push_back(add(app, "--top_k,--top-k", flags.top_k, "LIST", "For moe_experts: the experts of each token"));
  return options;
}

void add_kernels(CLI::App& app, ChoiceFlags& flags) {
  add(app, "--kernels", flags.kernels, "PATTERNS", "Only kernels whose names match one of these; * matches anything");
}

void add_schedule(CLI::App& app, ChoiceFlags& flags) {
  add_kernels(app, flags);
  add(app, "--split_k_mode,--split-k-mode", flags.split_k_mode, "NAME",
      "none, serial, parallel, cluster, stream_k or hybrid (automatic)");
  add(app, "--split_k_slices,--split-k-slices", flags.split_k_slices, "N", "Blocks that share a tile (automatic)");
  add(app, "--raster_order,--raster-order", flags.raster_order, "NAME", "along_m or along_n (automatic)");
  add(app, "--swizzle_size,--swizzle-size", flags.swizzle_size, "N", "Width of a raster group (automatic)");
}

void add_choice(CLI::App& app, ChoiceFlags& flags) {
  add_schedule(app, flags);
  add(app, "--sm_limit,--sm-limit", flags.sm_limit, "N", "Occupy at most this many SMs (all)");
  add_switch(app, "--batch_invariant,--batch-invariant", flags.batch_invariant, "Keep a row's bits independent of M");
}

void add_device(CLI::App& app, DeviceFlags& flags) {
  add(app, "--device", flags.device, "NAME", "auto, cuda, cuda:N, sim or cpu (auto)");
  add(app, "--arch", flags.arch, "NAME", "sm_80, sm_86, sm_89 or sm_90: the GPU to plan for, or to simulate");
}

CLI::Option* add_suite(CLI::App& app, SuiteFlags& flags) {
  CLI::Option* suite = add(app, "suite", flags.path, "FILE",
                           "A CSV file: class, name, m, n, k, a, b; or class, name, n, k, group_sizes");
  add(app, "--class", flags.classes, "PATTERNS", "Only rows whose class matches")->needs(suite);
  add(app, "--name", flags.names, "PATTERNS", "Only rows whose name matches")->needs(suite);
  add(app, "--dtype", flags.dtype, "TYPE", "Of the suite's A and B: f16, bf16, tf32, f32, f64, e4m3, e5m2 or s8 (bf16)")
      ->needs(suite);
  return suite;
}

void add_announce(CLI::App& app, Flags& flags) {
  add_switch(app, "--print-kernel-before-running", flags.print_kernel_before_running, "Helps to find one that hangs");
}

void add_timing(CLI::App& app, Flags& flags, const char* window_help) {
  add(app, "--window-ms", flags.window_ms, "NUMBER", window_help);
  add_switch(app, "--back-to-back", flags.back_to_back, "Put no foreign kernel before each timed call");
}

void describe_profile(CLI::App& app, Flags& flags) {
  add_problem(app, flags.problem).front()->description("gemm, grouped_gemm, transpose or quantize (gemm)");
  add_fp8_mode(app, flags.problem);
  add_block(app, flags.problem);
  add(app, "--gemm_kind", flags.problem.gemm_kind, "NAME", "universal or grouped, as --operation implies");
  add_choice(app, flags.choice);
  add(app, "--kernels-file", flags.choice.kernels_file, "FILE", "Like --kernels, one pattern a line");
  add(app, "--testlist-file", flags.choice.testlist_file, "FILE", "A CSV file: a kernel, then a column for each flag");
  add(app, "--ignore-kernels", flags.choice.ignore_kernels, "PATTERNS", "Leave out the kernels that match");
  add_device(app, flags.device);
  add_switch(app, "--device-info", flags.device_info, "Describe every GPU, or the --device, and run nothing");
  add(app, "--mode", flags.mode, "NAME",
      "profile; trace makes one unchecked call; dry_run plans and compiles; enumerate plans (profile)");
  add(app, "--dist", flags.problem.dist, "KIND[,KEY:VALUE]", "uniform, gaussian, sequential or identity (normal)");
  add(app, "--seed", flags.problem.seed, "N", "Of the random data (0)");
  add(app, "--warmup-iterations", flags.warmup_iterations, "N", "Untimed calls (10 on a GPU, else 0)");
  add(app, "--profiling-iterations", flags.profiling_iterations, "N", "Timed calls (100; 3 on cpu; 1 on sim)");
  add(app, "--profiling-duration", flags.profiling_duration, "MS",
      "How long to time, in place of a number of calls (10)");
  add(app, "--min-iterations", flags.min_iterations, "N", "The fewest calls in that time (10 on a GPU, else 1)");
  add_switch(app, "--verification-enabled", flags.verification_enabled, "=false skips the check of the result");
  add_switch(app, "--profiling-enabled", flags.profiling_enabled, "=false makes one plain call and times nothing");
  add_announce(app, flags);
  add_switch(app, "--verbose", flags.verbose, "=false prints no rows");
  add(app, "--output", flags.output, "FILE", "data.csv writes data.gemm.csv, or the like for another operation");
  add_switch(app, "--append", flags.append, "Add the rows to that file");
  add(app, "--tags", flags.tags, "KEY:VALUE,...", "Columns of your own, before the others");
  add(app, "--junit-output", flags.junit_output, "FILE", "data writes data.gemm.junit.xml");
  for (const FilterColumn& column : filter_columns()) {
    add(app, fmt::format("--{}", column.name), flags.choice.filters[column.name], "LIST", "")
        ->group("Filters, which keep the kernels with one of these values in that column");
  }
  app.set_version_flag("--version", kVersion);
  app.footer("Types, scalars and schedules take lists too. cutlass_profiler's aliases and kernel names are accepted.");
}

void describe_bench(CLI::App& app, Flags& flags) {
  add_suite(app, flags.suite)->required();
  add_fp8_mode(app, flags.problem);
  add_choice(app, flags.choice);
  add_device(app, flags.device);
  add_timing(app, flags, "How long each side runs in its turn (2)");
  add(app, "--output", flags.output, "FILE", "Write the results to this CSV file");
  add(app, "--report", flags.report, "FILE", "Write an HTML page with the speed-ups and a roofline");
}

void describe_tune(CLI::App& app, Flags& flags) {
  add_suite(app, flags.suite)->required();
  add_fp8_mode(app, flags.problem);
  add_schedule(app, flags.choice);
  add_device(app, flags.device);
  add(app, "--candidates", flags.candidates, "N", "How many of the planner's best to try; 0 is all (32; 3 on sim)");
  add_timing(app, flags, "How long a candidate runs in its turn in the first pass (0.5)");
  add_announce(app, flags);
  add(app, "--output", flags.output, "FILE", "The tuning file (RADDLE_TUNING_FILE, else raddle-tuning.json)");
  add(app, "--log", flags.log, "FILE", "Write every candidate's estimate and times to this CSV file");
}

void describe_explain(CLI::App& app, Flags& flags) {
  add_any_operation(app, flags.problem);
  add_fp8_mode(app, flags.problem);
  add_choice(app, flags.choice);
  add_device(app, flags.device);
  add(app, "--svg", flags.svg, "FILE", "Draw the tiles by wave, and their K splits");
}

void describe_kernels(CLI::App& app, Flags& flags) {
  add_problem(app, flags.problem);
  add_fp8_mode(app, flags.problem);
  add_kernels(app, flags.choice);
  add_device(app, flags.device);
  add_switch(app, "--all", flags.all, "For every input type and storage order");
  add_switch(app, "--check", flags.check, "Build them, and fail on spills or serialised WGMMA");
}

void describe_warm(CLI::App& app, Flags& flags) {
  CLI::Option* suite = add_suite(app, flags.suite);
  for (CLI::Option* option : add_any_operation(app, flags.problem)) option->excludes(suite);
  add_fp8_mode(app, flags.problem);
  add_choice(app, flags.choice);
  add_device(app, flags.device);
}

void describe_layout(CLI::App& app, Flags& flags) {
  add(app, "expression", flags.expression, "TEXT", "Such as 'composition((4,3):(3,1), 6:2)'")->required();
  CLI::Option* svg = add(app, "--svg", flags.svg, "FILE", "Draw the layout or swizzle, with its bank conflicts");
  add(app, "--element-bytes", flags.element_bytes, "N", "What an offset counts: 1, 2, 4, 8 or 16 (2)")->needs(svg);
}

struct Command {
  const char* name;
  const char* help;
  void (*describe)(CLI::App&, Flags&);
  int (*run)(const Flags&);
};

constexpr Command kCommands[] = {
    {"profile", "Verify and time GEMMs, transposes or quantisers", describe_profile, profile_command},
    {"bench", "Time a suite of shapes: dense ones beside cuBLASLt, or grouped ones", describe_bench, bench_command},
    {"tune", "Measure candidates for a suite of dense or grouped shapes and save the winners", describe_tune,
     tune_command},
    {"explain", "Show a call's steps, its kernels and why", describe_explain, explain_command},
    {"kernels", "List or check the whole catalogue for a GEMM; unasked, the planner uses a part", describe_kernels,
     kernels_command},
    {"warm", "Build kernels into the disk cache; without --m, for any number of tokens", describe_warm, warm_command},
    {"layout", "Evaluate an expression of the layout algebra", describe_layout, layout_command},
};

/// CLI11 would take the next word as the value of "--name=", and a command takes an empty value for an absent flag.
void refuse_empty_values(int count, char** words) {
  for (int index = 1; index < count; ++index) {
    const std::string_view word = words[index];
    if (word.starts_with("--") && word.find('=') == word.size() - 1) throw UsageError("{} has no value", word);
    if (word.empty()) throw UsageError("argument {} is empty", index);
  }
}

/// Without the program's name, and last first, as CLI11 takes them.
std::vector<std::string> arguments_of(int count, char** words) {
  const bool profile = count > 1 && std::strcmp(words[1], "profile") == 0;
  std::vector<std::string> arguments;
  for (int index = 1; index < count; ++index) {
    const std::optional<std::string> word = profile ? translated_word(words[index]) : words[index];
    if (word) arguments.push_back(*word);
  }
  std::reverse(arguments.begin(), arguments.end());
  return arguments;
}

int run(int count, char** words) {
  refuse_empty_values(count, words);

  Flags flags;
  CLI::App app("Verifies, times, explains and tunes raddle's matrix products.", "raddle");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(0, 1);
  app.footer("Exit codes: 0, all right; 1, a wrong result or a failed run; 2, bad usage or no match.");
  for (const Command& command : kCommands) command.describe(*app.add_subcommand(command.name, command.help), flags);
  try {
    app.parse(arguments_of(count, words));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  for (const Command& command : kCommands) {
    if (!app.got_subcommand(command.name)) continue;
    for (const CLI::Option* option : app.get_subcommand(command.name)->parse_order())
      flags.given.push_back(option->get_name());
    report_unused_flags(flags);
    return command.run(flags);
  }
  throw UsageError("a command is needed\n\n{}", app.help());
}

int exit_code_for(const std::exception& exception) {
  if (dynamic_cast<const UsageError*>(&exception) != nullptr) return kExitUsage;
  const auto* error = dynamic_cast<const Error*>(&exception);
  if (error == nullptr) return kExitFailure;
  const Error::Kind kind = error->kind();
  const bool refused =
      kind == Error::Kind::invalid_argument || kind == Error::Kind::unsupported_type || kind == Error::Kind::no_kernel;
  return refused ? kExitUsage : kExitFailure;
}

}  // namespace
}  // namespace raddle::detail::cli

int main(int count, char** words) {
  namespace cli = raddle::detail::cli;
  try {
    return cli::run(count, words);
  } catch (const std::exception& exception) {
    cli::complain(exception.what());
    return cli::exit_code_for(exception);
  }
}
