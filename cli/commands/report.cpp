#include "cli/commands/report.hpp"

#include <cmath>
#include <cstdio>

#include "cli/output/progress.hpp"
#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

void say_line(std::string_view line) { Progress::write_above(stdout, fmt::format("{}\n", line)); }

void complain(std::string_view message) { Progress::write_above(stderr, fmt::format("raddle: {}\n", message)); }

const char* disposition_name(Disposition disposition) {
  constexpr const char* kNames[] = {"passed", "not_verified",  "not_run",        "incorrect",
                                    "failed", "not_supported", "invalid_problem"};
  return kNames[static_cast<int>(disposition)];
}

Outcome attempt(Machine& machine, std::string_view what, const std::function<std::optional<std::string>()>& check) {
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

std::string number_cell(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.6g}", *value) : "";
}

void add_choice_columns(Record& record, const std::string& kernel, const Schedule& schedule) {
  const bool known = schedule != Schedule{};
  record.emplace_back("kernel", kernel);
  record.emplace_back("split", known ? name_of(schedule.split) : "");
  record.emplace_back("slices", known ? std::to_string(schedule.slices) : "");
  record.emplace_back("raster", known ? name_of(schedule.raster) : "");
  record.emplace_back("group", known ? std::to_string(schedule.raster_group) : "");
}

}  // namespace raddle::detail::cli
