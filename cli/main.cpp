// The command line. This is the only file that includes CLI11; values stay text until a command reads them.
#include <CLI/CLI.hpp>

#include "cli/commands/commands.hpp"
#include "cli/commands/outcome.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kVersion = "raddle " RADDLE_VERSION;

struct Command {
  const char* name;
  Offered bit;
  int (*run)(const Flags&);
  const char* help;
};

constexpr Command kCommands[] = {
    {"profile", kProfile, profile_command, "Verify and time GEMMs, layers, transposes or quantisers"},
    {"bench", kBench, bench_command, "Time a suite of shapes, beside a baseline where there is one"},
    {"tune", kTune, tune_command, "Measure candidates for a suite of dense or grouped shapes and save the winners"},
    {"explain", kExplain, explain_command, "Show a call's steps, its kernels and why"},
    {"kernels", kKernels, kernels_command, "List or check the catalogue for a GEMM; unasked, the planner uses a part"},
    {"warm", kWarm, warm_command, "Build kernels into the disk cache; without --m, for any number of tokens"},
    {"layout", kLayout, layout_command, "Evaluate an expression of the layout algebra"},
};

/// A switch takes --name, --name=true and --name=false.
void add_flag(CLI::App& app, const Command& command, const Flag& flag, std::string& text) {
  std::string names(flag.name);
  std::string hyphenated = names;
  std::ranges::replace(hyphenated, '_', '-');
  if (hyphenated != names && flag.role != kFilter) names += "," + hyphenated;
  if (flag.name == "--operation") names += ",--function";
  const std::string help(flag.help);
  CLI::Option* const option = flag.value.empty() || flag.role == kFixed
                                  ? app.add_flag(names, text, help)
                                  : app.add_option(names, text, help)->type_name(std::string(flag.value));
  if (flag.role == kFixed) option->group("");
  if (flag.role == kFilter) option->group("Filters, which keep the kernels with one of these values in that column");
  if (option->get_positional()) option->required(command.bit != kWarm);
  if (has_word("--class --name --dtype", flag.name)) option->needs("suite");
  if (command.bit == kWarm && (flag.offered & kBench) == 0) option->excludes("suite");
  if (flag.name == "--devices") option->excludes("--device");
  if (flag.name == "--element-bytes") option->needs("--svg");
}

/// Without the program's name, and last first, as CLI11 takes them.
std::vector<std::string> arguments_of(int count, char** words) {
  std::vector<std::string> arguments;
  for (int index = count - 1; index > 0; --index) {
    // CLI11 would take the next word as the value of "--name=", and an empty value stands for an absent flag.
    const std::string_view word = words[index];
    refuse_if(word.empty(), "argument {} is empty", index);
    refuse_if(word.starts_with("--") && word.find('=') == word.size() - 1, "{} has no value", word);
    arguments.push_back(words[1] == std::string_view("profile") ? without_alias(word) : std::string(word));
  }
  return arguments;
}

int run(int count, char** words) {
  CLI::App app("Verifies, times, explains and tunes raddle's GEMMs and layers.", "raddle");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(0, 1);
  app.footer("Exit codes: 0, all right; 1, a wrong result or a failed run; 2, bad usage or no match.");
  std::map<const Flag*, std::string> texts;
  for (const Command& command : kCommands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    for (const Flag& flag : kFlags) {
      if ((flag.offered & command.bit) != 0) add_flag(subcommand, command, flag, texts[FlagName(flag).flag]);
    }
  }
  CLI::App& profile = *app.get_subcommand("profile");
  profile.set_version_flag("--version", kVersion);
  profile.footer("Types, scalars and schedules take lists too. cutlass_profiler's aliases and kernel names work.");
  try {
    app.parse(arguments_of(count, words));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }

  Flags flags;
  for (const auto& [flag, text] : texts) flags.set(*flag, text);
  if (flags.has("--devices")) {
    flags.require(to_number(flags["--devices"]).has_value(), "--devices", "here it must be one GPU's number");
    flags = flags.with({{"--device", "cuda:" + flags["--devices"]}, {"--devices", ""}});
  }
  report_unused_flags(flags);
  for (const Command& command : kCommands) {
    if (app.got_subcommand(command.name)) return command.run(flags);
  }
  throw UsageError("a command is needed\n\n{}", app.help());
}

}  // namespace
}  // namespace raddle::detail::cli

int main(int count, char** words) {
  namespace cli = raddle::detail::cli;
  try {
    const int exit_code = cli::run(count, words);
    if (std::ferror(stdout) != 0) throw std::runtime_error("cannot write to the standard output");
    return exit_code;
  } catch (const std::exception& exception) {
    cli::complain("{}", exception.what());
    const auto* error = dynamic_cast<const raddle::Error*>(&exception);
    const bool is_refusal = error != nullptr && cli::Outcome::of(*error).skipped();
    return is_refusal || dynamic_cast<const cli::UsageError*>(&exception) != nullptr ? cli::kExitUsage
                                                                                     : cli::kExitFailure;
  }
}
