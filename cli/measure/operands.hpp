// A workload's memory: several sets of the same random operands, a workspace, and the expected result.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/check/tolerance.hpp"
#include "cli/input/workload.hpp"
#include "cli/measure/machine.hpp"

namespace raddle::detail::cli {

struct SetRange {
  int first = 0;
  int count = 1;
};

/// Queues one GEMM on the set with this index.
using Launch = std::function<void(int set)>;

/// How many sets it takes before a set has left a cache of `cache_bytes` by its next turn.
int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes);

class Operands {
 public:
  Operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference = true);

  [[nodiscard]] Machine& machine() const { return machine_; }
  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] SetRange all_sets() const { return {0, sets_}; }
  [[nodiscard]] Views views(int set) const;

  /// raddle::gemm or grouped_gemm with these options, on the machine's stream and with the workspace.
  [[nodiscard]] Launch gemm(Options options) const;

  /// Fills the workspace and D of `sets` with NaN, runs `work`, and compares every element of those Ds with the
  /// reference. Says what is wrong, if anything is.
  [[nodiscard]] std::optional<std::string> verify(const Work& work, SetRange sets,
                                                  Rounding rounding = Rounding::once) const;

 private:
  /// Matrices of D that lie together, and have one shape and one K.
  struct Stretch {
    i64 offset = 0;
    i64 first_matrix = 0;
    i64 matrices = 1;
    Shape shape;
  };

  void compute_expected() const;
  [[nodiscard]] std::vector<Stretch> stretches() const;
  /// `result` is the stretch in each set, and `offset` is that of a wrong element within it.
  [[nodiscard]] std::string describe(const Stretch& stretch, const Copies& result, i64 offset) const;

  Machine& machine_;
  Workload workload_;
  Views unbound_;
  int sets_ = 1;
  Memory memory_;
  Copies a_;
  Copies b_;
  Copies c_;
  Copies bias_;
  Copies d_;
  Copies table_;
  double* expected_ = nullptr;  // in D's order
  void* workspace_ = nullptr;
  std::size_t workspace_bytes_;
};

}  // namespace raddle::detail::cli
