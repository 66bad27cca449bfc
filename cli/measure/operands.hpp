// A GEMM's memory: several sets of the same random operands, a workspace, and the expected result.
#pragma once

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

  /// raddle::gemm, grouped_gemm or linear.
  [[nodiscard]] Launch launch(Options given) const override;
  /// Checks every element of D, and the amax.
  [[nodiscard]] Verdict verify(const Work& work, SetRange sets, Rounding rounding) const;
  [[nodiscard]] Verdict verify(const Work& work, SetRange sets) const override {
    return verify(work, sets, Rounding::once);
  }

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
  [[nodiscard]] Verdict verify_amax(SetRange sets, const Tally& peaks, i64 depth) const;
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
};

}  // namespace raddle::detail::cli
