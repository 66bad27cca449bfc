// What a command is asked to run: the problems that flags with lists stand for, and what narrows the planner's choice.
#pragma once

#include <set>

#include "cli/input/problem.hpp"

namespace raddle::detail::cli {

struct Filter {
  std::string_view column;
  std::string text;              // as typed
  std::set<std::string> values;  // as the column spells them
};

struct Choice {
  Options options;  // with no kernel
  std::vector<std::string> kernels;
  std::vector<std::string> ignored{};
  std::vector<Filter> filters{};

  [[nodiscard]] bool selects_kernels() const { return !kernels.empty() || !ignored.empty() || !filters.empty(); }
  /// Whether it asks for anything that the cpu back end lacks.
  [[nodiscard]] bool narrows() const { return selects_kernels() || options.schedule != Schedule{}; }
};

/// The schedule's flags must hold one value each. Throws UsageError.
Choice parse_choice(const Flags& flags);

/// Every combination of the flags' values, the earliest flag changing fastest. Groups whose sizes are written out count
/// as one value.
struct Sweep {
  struct Axis {
    const Flag* flag;
    std::vector<std::string> values{};
    std::vector<i64> numbers{};  // the same, if they are numbers
  };

  /// Throws UsageError for any value, so that none stops the sweep halfway.
  explicit Sweep(Flags given);

  [[nodiscard]] Flags flags_at(std::size_t index) const;
  [[nodiscard]] Workload operator[](std::size_t index) const { return parse_workload(flags_at(index), listed); }
  [[nodiscard]] Choice choice_at(std::size_t index) const;
  /// Whether any problem's choice does.
  [[nodiscard]] bool narrows() const { return forces_schedule || choice.selects_kernels(); }
  /// The indices of each combination of the lists of words, with every number at its least or at its greatest.
  /// The flag named `opposite` is at its other end.
  [[nodiscard]] std::vector<std::size_t> corners(bool greatest, std::string_view opposite = "") const;

  Flags flags;
  std::vector<Axis> axes;
  std::vector<Shape> listed;  // the groups whose sizes are written out
  Choice choice;              // of the first problem
  std::size_t size = 1;
  bool forces_schedule = false;  // for any of its problems
  std::size_t first_number = 1;  // of its problems. Each CUTLASS kernel has its own types, and so repeats a sweep.
};

/// Those of the command line, or of each row of its test list. All have one operation. Throws UsageError.
std::vector<Sweep> read_sweeps(const Flags& flags);

/// Calls `visit` with a sweep and an index in it, in the order of the problems' numbers.
void for_each_problem(const std::vector<Sweep>& sweeps, const auto& visit) {
  std::multimap<std::size_t, const Sweep*> next;
  for (const Sweep& sweep : sweeps) next.emplace(sweep.first_number, &sweep);
  for (const auto& [number, sweep] : next) {
    visit(*sweep, number - sweep->first_number);
    if (number + 1 < sweep->first_number + sweep->size) next.emplace(number + 1, sweep);
  }
}

inline constexpr std::size_t kMaxTestlistRows = 100'000;

/// Reads a --testlist-file, whose first column holds kernels and whose others are named after flags. Calls `use` with
/// each row's flags: its cells, and where it has none, those `given`. Returns the names of the columns that are no
/// flag. Any UsageError, `use`'s too, starts with a line and a column.
std::vector<std::string> read_testlist(std::string_view bytes, const Flags& given,
                                       const std::function<void(const Flags&)>& use);

/// Stands in a pattern for the stages that a CUTLASS kernel's name leaves automatic.
inline constexpr std::string_view kAnyStages = "_s*_";

/// The flags with a CUTLASS 3 sm90 GEMM's types, orders, accumulation and split, and a pattern for our equivalent of
/// it. Absent if they ask for other types. Throws UsageError if it is no whole name, or has no equivalent.
std::optional<Flags> with_cutlass_kernel(Flags flags, std::string_view name);

}  // namespace raddle::detail::cli
