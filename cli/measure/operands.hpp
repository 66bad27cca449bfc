// A workload's memory: several sets of the same random operands, a workspace, and the expected result.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cli/input/workload.hpp"
#include "cli/measure/sets.hpp"
#include "cli/measure/tolerance.hpp"

namespace raddle::detail::cli {

class Operands : public Sets {
 public:
  Operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference = true);

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] Views views(int set) const;
  /// What multiplies the sums of A and B: alpha, or a packed weight's global scale.
  [[nodiscard]] double alpha() const;

  /// raddle::gemm, grouped_gemm or linear with these options, on the machine's stream and with the workspace.
  [[nodiscard]] Launch gemm(Options options) const;

  /// Fills the workspace, and D and the amax of `sets`, with NaN, runs `work`, and compares every element of those
  /// with the reference. Says what is wrong, if anything is.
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

  void fill_inputs();
  void compute_expected() const;
  /// `offset` is that of the job's D within the whole.
  void compute_part(ReferenceJob job, i64 offset) const;
  [[nodiscard]] u8* overflows_at(i64 offset) const { return overflows_ == nullptr ? nullptr : overflows_ + offset; }
  [[nodiscard]] std::optional<std::string> verify_amax(SetRange sets, const Tally& peaks, i64 depth) const;
  [[nodiscard]] std::vector<Stretch> stretches() const;
  /// `result` is the stretch in each set, and `offset` is that of a wrong element within it.
  [[nodiscard]] std::string describe(const Stretch& stretch, const Copies& result, i64 offset) const;

  Workload workload_;
  Views unbound_;
  Copies a_;
  Copies b_;  // beside a packed weight, its expansion, which only the reference and the baseline read
  Copies weight_;
  Copies c_;
  Copies bias_;
  Copies d_;
  Copies table_;
  Copies a_scales_;
  Copies b_scales_;
  Copies amax_;
  double* expected_ = nullptr;  // in D's order
  u8* overflows_ = nullptr;     // likewise; null for an i32 D, whose epilogue is in f64
  void* workspace_ = nullptr;
  std::size_t workspace_bytes_;
};

}  // namespace raddle::detail::cli
