// `profile` for transposes and quantisations.
#include <functional>

#include "cli/commands/profile_files.hpp"
#include "cli/commands/profile_settings.hpp"
#include "cli/commands/target.hpp"
#include "cli/measure/move_operands.hpp"
#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

struct MoveRow {
  std::size_t problem = 0;
  Move move;
  Outcome outcome{};
  std::optional<Timing> timing{};
  std::optional<Timing> copy_timing{};
};

std::optional<double> microseconds(const std::optional<Timing>& timing) {
  return timing ? std::optional(timing->microseconds) : std::nullopt;
}

double gigabytes_a_second(double bytes, const std::optional<Timing>& timing) {
  return bytes / microseconds(timing).value_or(NAN) / 1e3;
}

double gbps(const MoveRow& row) { return gigabytes_a_second(byte_count(row.move), row.timing); }

double copy_gbps(const MoveRow& row) {
  const Move& move = row.move;
  return gigabytes_a_second(static_cast<double>(2 * move.m * move.n * size_of(move.source.type)), row.copy_timing);
}

/// New columns go at the end.
Record move_columns(const MoveRow& row, const Flags& flags, const Options& options, Device device) {
  const Move& move = row.move;
  return {{"Problem", std::to_string(row.problem)},
          {"OperationKind", move.operation()},
          {"Disposition", disposition_name(row.outcome.disposition)},
          {"m", std::to_string(move.m)},
          {"n", std::to_string(move.n)},
          {"A", tensor_text(move.source)},
          {"D", move.block ? tensor_text(move.target) : ""},
          {"block", block_text(move)},
          {"sm_limit", std::to_string(options.sm_limit)},
          {"dist", flags.problem.dist},
          {"seed", std::to_string(move.data.seed)},
          {"device", device_name(device)},
          {"clock", device.kind == Device::Kind::cuda ? "gpu" : "host"},
          {"Bytes", fmt::format("{:.0f}", byte_count(move))},
          {"time_us", number_cell(microseconds(row.timing))},
          {"gbps", number_cell(gbps(row))},
          {"copy_us", number_cell(microseconds(row.copy_timing))},
          {"copy_gbps", number_cell(copy_gbps(row))},
          {"reason", row.outcome.reason.substr(0, row.outcome.reason.find('\n'))}};
}

std::string label(const Move& move) {
  std::string text = fmt::format("{} {}x{}, A {}", move.operation(), move.m, move.n, tensor_text(move.source));
  if (move.block) text += fmt::format(", D {}, blocks of {}", tensor_text(move.target), block_text(move));
  return text;
}

std::string speed_text(const MoveRow& row) {
  if (!row.timing || !row.copy_timing || row.move.m * row.move.n == 0) return "";
  return fmt::format(" {:9.2f} us {:7.4g} GB/s, {:3.0f}% of a plain copy's {:.4g}", row.timing->microseconds, gbps(row),
                     100 * gbps(row) / copy_gbps(row), copy_gbps(row));
}

std::optional<std::string> measure(Machine& machine, const ProfileSettings& settings, const Options& options,
                                   MoveRow& row) {
  const MoveOperands operands(machine, row.move, options);
  auto mismatch =
      settings.measure(operands, operands.move(), std::bind_front(&MoveOperands::verify_move, &operands), row.timing);
  if (mismatch || !settings.time) return mismatch;
  return settings.measure(operands, operands.plain_copy(), std::bind_front(&MoveOperands::verify_copy, &operands),
                          row.copy_timing);
}

}  // namespace

int profile_moves(const Flags& flags) {
  const std::vector<Move> moves = parse_moves(flags.problem, flags.choice);
  const Move& first = moves.front();
  const Mode mode = parse_mode(flags.mode);
  if (!launches(mode)) {
    throw UsageError("--mode is {}, but must be profile or trace for --operation={}", quoted_text(flags.mode),
                     first.operation());
  }
  Options options = parse_choice(flags.choice).options;
  const Target target = Target::for_running(flags.device, false, true);
  options.arch = target.arch();
  if (first.block && target.gpu() != nullptr && target.gpu()->arch < 89) {
    throw UsageError("the GPU is sm_{}, but --operation=quantize needs sm_89 or later", target.gpu()->arch);
  }
  const ProfileSettings settings(flags, target.device());
  const std::unique_ptr<Machine> machine = target.make_machine(filling_for(mode));
  ProfileFiles files(flags, first.operation(), move_columns({0, first}, flags, options, target.device()));

  ExitCode exit_code;
  Progress progress(moves.size(), "problems");
  for (std::size_t index = 0; index < moves.size(); ++index) {
    MoveRow row{index + 1, moves[index]};
    const std::string what = label(row.move);
    if (settings.announce) say("  running {}", what);
    row.outcome = attempt(*machine, what, [&] { return measure(*machine, settings, options, row); });
    if (row.outcome.good() && !settings.verify) row.outcome.disposition = Disposition::not_verified;
    files.write(row.problem, what, row.outcome, move_columns(row, flags, options, target.device()));
    if (settings.verbose) {
      say("Problem {}: {}\n  {}{}", row.problem, what, disposition_name(row.outcome.disposition), speed_text(row));
    }
    exit_code.count(what, row.outcome);
    progress.advance();
  }
  return exit_code.value();
}

}  // namespace raddle::detail::cli
