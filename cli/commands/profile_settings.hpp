// The flags of `profile` that say how to measure.
#pragma once

#include "cli/input/flags.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

struct ProfileSettings {
  ProfileSettings(const Flags& flags, Device device)
      : verify(flags.boolean("--verification-enabled", true) && parse_mode(flags) != Mode::trace),
        time(flags.boolean("--profiling-enabled", true) && parse_mode(flags) != Mode::trace) {
    const bool gpu = device.kind == Device::Kind::cuda;
    const bool by_time = flags.has("--profiling-duration") || flags.has("--min-iterations");
    const int iterations = gpu ? 100 : device == Device::sim() ? 1 : 3;
    rules = {.warmup = flags.integer("--warmup-iterations", gpu ? 10 : 0),
             .iterations = flags.integer("--profiling-iterations", by_time ? 0 : iterations),
             .microseconds = 1000 * static_cast<double>(flags.integer("--profiling-duration", 10)),
             .least_iterations = flags.integer("--min-iterations", gpu ? 10 : 1)};
  }

  /// Verifies and times the launch, as far as the flags ask. A wrong result is not timed.
  Verdict measure(const Operands& operands, const Launch& launch, Timing& timing) const {
    const Recording recording =
        time ? record_window(operands, launch, operands.machine.is_gpu() ? kDefaultWindowMicroseconds : 0)
             : Recording{[&launch] { launch(0); }};
    if (!verify) recording.replay();  // on sim, the first call compiles
    operands.machine.wait();
    Verdict mismatch = verify ? operands.verify(recording.replay, recording.sets) : std::nullopt;
    if (time && !mismatch) timing = time_calls(operands.machine, recording, rules);
    return mismatch;
  }

  bool verify;
  bool time;
  TimingRules rules;
};

}  // namespace raddle::detail::cli
