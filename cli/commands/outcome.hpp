// How a row ends, and the exit code that the rows add up to.
#pragma once

#include "cli/measure/operands.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

inline constexpr int kExitFailure = 1;  // a wrong result or a failed run
inline constexpr int kExitUsage = 2;    // bad usage, or nothing matched

/// cutlass_profiler's words for how a row ended.
enum class Disposition : u8 { passed, not_verified, not_run, incorrect, failed, not_supported, invalid_problem };

struct Outcome {
  Disposition disposition = Disposition::passed;
  std::string reason{};  // unless it is good

  /// Of a workload that could not be planned.
  static Outcome of(const Error& error) {
    if (error.kind() == Error::Kind::invalid_argument) return {Disposition::invalid_problem, error.what()};
    const bool unsupported = error.kind() == Error::Kind::no_kernel || error.kind() == Error::Kind::unsupported_type;
    return {unsupported ? Disposition::not_supported : Disposition::failed, error.what()};
  }

  [[nodiscard]] std::string name() const {
    constexpr const char* kNames[] = {"passed", "not_verified",  "not_run",        "incorrect",
                                      "failed", "not_supported", "invalid_problem"};
    return kNames[static_cast<int>(disposition)];
  }
  [[nodiscard]] bool good() const { return disposition <= Disposition::not_run; }
  /// Whether the row got to its end, with a right answer or a wrong one.
  [[nodiscard]] bool is_result() const { return disposition <= Disposition::incorrect; }
  [[nodiscard]] bool skipped() const { return disposition >= Disposition::not_supported; }
};

/// Runs `check`, which says what is wrong with a result if anything is, and turns an Error into an outcome. If the
/// device does not survive the error, throws one that names `what`.
inline Outcome attempt(Machine& machine, std::string_view what, const std::function<Verdict()>& check) {
  try {
    const Verdict mismatch = check();
    return mismatch ? Outcome{Disposition::incorrect, *mismatch} : Outcome{};
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::unavailable) throw;
    try {
      machine.wait();
    } catch (const Error&) {
      throw Error(Error::Kind::failed, fmt::format("{} left the GPU unusable: {}", what, error.what()));
    }
    return {Disposition::failed, error.what()};
  }
}

/// A skipped row is an error only if every row is such.
struct ExitCode {
  int value = kExitUsage;
  int skips = 0;

  /// Reports an outcome that is not good on stderr, up to 100 skipped rows.
  void count(std::string_view what, const Outcome& outcome) {
    constexpr int kMaxSkipsReported = 100;
    if (value != kExitFailure && !outcome.skipped()) value = outcome.good() ? 0 : kExitFailure;
    if (outcome.skipped() && ++skips == kMaxSkipsReported + 1)
      complain("more rows are skipped, which are not reported here");
    if (outcome.good() || (outcome.skipped() && skips > kMaxSkipsReported)) return;
    complain("{}: {}: {}", what, outcome.name(), outcome.reason);
  }
};

}  // namespace raddle::detail::cli
