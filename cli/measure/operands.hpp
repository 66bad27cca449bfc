// A workload's memory: several sets of the same random operands, which calls take in turn so that none finds its own
// in the cache.
#pragma once

#include "cli/measure/machine.hpp"
#include "cli/measure/tolerance.hpp"

namespace raddle::detail::cli {

struct SetRange {
  int first = 0;
  int count = 1;
};

/// Queues one call on the set with this index.
using Launch = std::function<void(int set)>;
/// What is wrong with a result, if anything is.
using Verdict = std::optional<std::string>;
/// Compares the results in some sets with a reference.
using Check = std::function<Verdict(SetRange, Rounding)>;

/// How many sets it takes before a set has left a cache of `cache_bytes` by its next turn.
int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes);

/// Whatever arrays the workload's calls ask for, and a workspace.
class Operands {
 public:
  struct Array : SketchedArray {
    i64 count = 0;           // of elements, with the padding between rows
    std::size_t offset = 0;  // of its bytes in a set

    [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(count * size_of(view.dtype)); }
    [[nodiscard]] bool is_output() const { return content == Content::intermediate || content == Content::result; }
  };

  /// Without a reference they cannot verify.
  Operands(Machine& host, Workload work, std::size_t workspace_bytes, bool with_reference = true);
  Operands(const Operands&) = delete;

  [[nodiscard]] View view(const Array& array, int set) const;
  /// A GEMM's.
  [[nodiscard]] Views views(int set) const { return views_of(workload, placer(set)); }

  /// The workload's calls with these options, on the machine's stream and with the workspace.
  [[nodiscard]] Launch launch(Options options) const;
  /// Fills the workspace, and the outputs of `range`, with NaN, runs `work`, and checks the results.
  [[nodiscard]] Verdict verify(const Work& work, SetRange range, Rounding rounding = Rounding::once) const;

  Machine& machine;
  const Workload workload;
  std::vector<Array> arrays;  // in the order in which the calls ask for them
  std::size_t set_bytes = 0;
  SetRange sets;

 private:
  [[nodiscard]] bool expands() const { return workload.is_gemm() && workload.packing; }
  [[nodiscard]] Placer placer(int set) const;
  void fill(const Array& array, u64 seed) const;

  Memory memory_;
  std::span<std::byte> workspace_;
  Check check_;
};

/// Checks every element of D, and the amax, against f64 arithmetic. `sums` has room for as many doubles as D.
Check gemm_reference(const Operands& operands, double* sums);

/// A move must get every bit right. A layer's reference is the cpu back end, so there it has none.
Check host_reference(const Operands& operands);
inline bool has_reference(const Workload& workload, Device device) {
  return !workload.is_layer() || device != Device::cpu();
}

/// What multiplies the sums of A and B: alpha in the epilogue's type, or a packed weight's global scale.
double applied_alpha(const Workload& gemm);

/// The baseline's version, as 130100. Throws Error (unavailable) if the library is missing.
std::size_t cublaslt_version();
/// Its first 8 heuristic picks, given 32 MB of workspace, for a plain GEMM into a row-major D, with the scales of whole
/// tensors or none. There are none if it cannot do the GEMM. A pick may still throw Error when it is launched.
std::vector<Launch> cublaslt_picks(const Operands& operands);

}  // namespace raddle::detail::cli
