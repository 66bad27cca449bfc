// The tuning file: the measured winners that `raddle tune` saves and the library prefers to the planner's picks.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {

inline constexpr const char* kTuningFileVariable = "RADDLE_TUNING_FILE";
/// What `raddle tune` writes if no other file is named.
inline constexpr const char* kDefaultTuningFile = "raddle-tuning.json";

struct Winner {
  const Gpu* gpu = nullptr;
  Problem problem;
  std::string kernel;
  Schedule schedule;
  double microseconds = 0;
  Preferences beaten{};  // the saved entry that it has beaten, as Tuning::entry gave it
};

/// Problems with equal keys share an entry. Of groups, a key has their form, their count and their total size.
std::string tuning_key(const Problem& problem, const Gpu& gpu);

/// Adds the winners to the file, each in place of any entry for its GPU and problem that it has beaten or that is
/// slower. Everything else in the file is kept. Throws Error (invalid_argument), and leaves the file alone, if it is
/// damaged or of a newer version.
void save_winners(const std::string& path, std::span<const Winner> winners);

/// Whether the file says that it is a tuning file, even a damaged one or one of a newer version.
bool is_tuning_file(const std::string& path);

/// A tuning file, read once. Safe to use from many threads.
class Tuning {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// A file that cannot be used gives one warning and no entries. An empty path gives neither.
  Tuning(std::string path, Warn warn);

  /// What the file's entry for the problem forces, whether or not that can run. Without an entry, nothing.
  [[nodiscard]] Preferences entry(const Problem& problem, const Gpu& gpu) const;

  /// assemble(), with the file's entry if there is one and the preferences are the defaults. No entry applies to a
  /// list, or beside an expression, a gate, a gather or a second product. The first entry that can no longer run gives
  /// a warning.
  [[nodiscard]] Assembly assembly_for(const Problem& problem, const Gpu& gpu, const Preferences& preferences) const;

  /// The kernels that the file names for the same GEMM, with any number of tokens and on any GPU.
  [[nodiscard]] std::vector<const Kernel*> kernels_for(const Problem& problem, const Gpu& gpu,
                                                       const Preferences& preferences) const;

 private:
  [[nodiscard]] std::optional<Assembly> saved_assembly(const Problem& problem, const Gpu& gpu) const;

  std::string path_;
  Warn warn_;
  std::unordered_map<std::string, Preferences> entries_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::set<std::string>> kernels_;  // by any two of M, N and K
  mutable std::atomic<bool> warned_{false};
};

/// Tuning::assembly_for() for the file that RADDLE_TUNING_FILE names when it is first needed. Warnings go to stderr.
Assembly assemble_tuned(const Problem& problem, const Gpu& gpu, const Preferences& preferences);
/// Likewise for Tuning::kernels_for().
std::vector<const Kernel*> tuned_kernels(const Problem& problem, const Gpu& gpu, const Preferences& preferences);

}  // namespace raddle::detail
