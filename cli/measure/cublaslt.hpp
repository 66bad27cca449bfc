// The baseline. cuBLASLt is opened at run time; its header supplies only types.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "cli/measure/operands.hpp"

namespace raddle::detail::cli {

class CublasLt {
 public:
  /// Throws Error (unavailable) if the library is missing.
  explicit CublasLt(Machine& machine);

  /// Whether it is given the workload's scales: those of a whole tensor, or none.
  static bool takes_scales(const Workload& workload);

  /// As 130100.
  [[nodiscard]] std::size_t version() const;

  /// Its first 8 heuristic picks, given 32 MB of workspace, for a plain GEMM into a row-major D. There are none if
  /// it cannot do the GEMM. A pick may still throw Error when it is launched.
  [[nodiscard]] std::vector<Launch> picks(const Operands& operands) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace raddle::detail::cli
