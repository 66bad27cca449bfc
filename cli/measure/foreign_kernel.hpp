// In a model, a GEMM follows some other library's kernel. Back to back, programmatic dependent launch (PDL) lets a call
// overlap with the one before it, which flatters short calls. So a trivial kernel without PDL precedes each timed call.
#pragma once

#include <optional>

#include "cli/measure/sets.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

class ForeignKernel {
 public:
  /// Loads the kernel and times it alone. There is none on the host, or if calls are to run `back_to_back`.
  ForeignKernel(Machine& machine, bool back_to_back);

  /// The launch, after the foreign kernel. This object must outlive it.
  [[nodiscard]] Launch before(Launch launch) const;

  /// What one takes in a graph of nothing else.
  [[nodiscard]] std::optional<double> microseconds() const { return microseconds_; }

  /// The call's own share of the time of both. Left in, the foreign kernel would pull every ratio towards 1.
  [[nodiscard]] double subtracted_from(double microseconds) const;

 private:
  void queue() const;

  Machine& machine_;
  std::optional<cuda::Kernel> kernel_;
  Memory counter_;
  std::optional<double> microseconds_;
};

}  // namespace raddle::detail::cli
