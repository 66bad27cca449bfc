#include "cli/commands/outcome.hpp"

namespace raddle::detail::cli {

int exit_code_for(const std::exception& exception) {
  if (dynamic_cast<const UsageError*>(&exception) != nullptr) return kExitUsage;
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr && outcome_of(*error).skipped() ? kExitUsage : kExitFailure;
}

const char* disposition_name(Disposition disposition) {
  constexpr const char* kNames[] = {"passed", "not_verified",  "not_run",        "incorrect",
                                    "failed", "not_supported", "invalid_problem"};
  return kNames[static_cast<int>(disposition)];
}

Outcome attempt(Machine& machine, std::string_view what, const std::function<Verdict()>& check) {
  try {
    if (auto mismatch = check()) return {Disposition::incorrect, std::move(*mismatch)};
    return {};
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

Outcome outcome_of(const Error& error) {
  if (error.kind() == Error::Kind::invalid_argument) return {Disposition::invalid_problem, error.what()};
  const bool unsupported = error.kind() == Error::Kind::no_kernel || error.kind() == Error::Kind::unsupported_type;
  return {unsupported ? Disposition::not_supported : Disposition::failed, error.what()};
}

void ExitCode::count(std::string_view what, const Outcome& outcome) {
  any_good_ |= outcome.good();
  if (outcome.good()) return;
  any_fault_ |= !outcome.skipped();
  constexpr std::size_t kMaxSkipsReported = 100;
  if (outcome.skipped() && ++skipped_ > kMaxSkipsReported) {
    if (skipped_ == kMaxSkipsReported + 1) complain("more rows are skipped, which are not reported here");
    return;
  }
  complain(fmt::format("{}: {}: {}", what, disposition_name(outcome.disposition), outcome.reason));
}

int ExitCode::value() const {
  if (any_fault_) return kExitFailure;
  return any_good_ ? 0 : kExitUsage;
}

}  // namespace raddle::detail::cli
