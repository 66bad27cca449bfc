// How a row ends, and the exit code that the rows add up to.
#pragma once

#include "cli/measure/sets.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

inline constexpr int kExitFailure = 1;  // a wrong result or a failed run
inline constexpr int kExitUsage = 2;    // bad usage, or nothing matched

int exit_code_for(const std::exception& exception);

/// cutlass_profiler's words for how a row ended.
enum class Disposition : unsigned char {
  passed,
  not_verified,
  not_run,
  incorrect,
  failed,
  not_supported,
  invalid_problem
};

const char* disposition_name(Disposition disposition);

struct Outcome {
  Disposition disposition = Disposition::passed;
  std::string reason{};  // unless it is good

  [[nodiscard]] bool good() const { return disposition <= Disposition::not_run; }
  /// Whether the row got to its end, with a right answer or a wrong one.
  [[nodiscard]] bool is_result() const { return disposition <= Disposition::incorrect; }
  [[nodiscard]] bool skipped() const { return disposition >= Disposition::not_supported; }
};

/// Runs `check`, which says what is wrong with a result if anything is, and turns an Error into an outcome. If the
/// device does not survive the error, throws one that names `what`.
Outcome attempt(Machine& machine, std::string_view what, const std::function<Verdict()>& check);

/// Of a workload that could not be planned.
Outcome outcome_of(const Error& error);

class ExitCode {
 public:
  /// Reports an outcome that is not good on stderr, up to 100 skipped rows.
  void count(std::string_view what, const Outcome& outcome);

  /// A skipped row is an error only if every row is such.
  [[nodiscard]] int value() const;

 private:
  bool any_good_ = false;
  bool any_fault_ = false;
  std::size_t skipped_ = 0;
};

}  // namespace raddle::detail::cli
