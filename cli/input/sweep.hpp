// What narrows the planner's choice, and the problems that flags with lists stand for.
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
class Sweep {
 public:
  /// Throws UsageError for any value, so that none stops the sweep halfway.
  explicit Sweep(Flags flags);

  [[nodiscard]] const Flags& flags() const { return flags_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// How many groups have their sizes written out.
  [[nodiscard]] std::size_t listed_groups() const { return listed_.size(); }
  [[nodiscard]] Workload operator[](std::size_t index) const { return parse_workload(flags_at(index), listed_); }
  [[nodiscard]] Choice choice(std::size_t index) const;
  /// Whether any of the choices narrows.
  [[nodiscard]] bool narrows() const { return schedules_ || choice_.selects_kernels(); }

  /// The indices of each combination of the lists of words, with every number at its least or at its greatest.
  [[nodiscard]] std::vector<std::size_t> corners(bool greatest) const;

  void select_kernels(std::vector<std::string> patterns) { choice_.kernels = std::move(patterns); }

 private:
  struct Axis {
    const Flag* flag;
    std::vector<std::string> values;
    std::vector<i64> numbers;  // the same, if they are numbers
  };

  [[nodiscard]] Flags flags_at(std::size_t index) const;

  Flags flags_;
  std::vector<Axis> axes_;
  std::vector<Shape> listed_;
  Choice choice_;
  std::size_t size_ = 1;
  bool schedules_ = false;  // whether any problem has a forced schedule
};

}  // namespace raddle::detail::cli
