// Brings the factors of an experts layer's GEMMs into the order and the type that those read.
#pragma once

#include "kernels/moe_sort/host.hpp"
#include "kernels/quantize/host.hpp"
#include "src/ops/moe/layer.hpp"

namespace raddle::detail {

/// A matrix, with its block scales if it is fp8.
struct Factor {
  PlacedMatrix values{};
  std::optional<PlacedMatrix> scales{};
};

/// A matrix with a row for each pair, as its readers need it. Without fp8, all three are the same memory.
struct Forms {
  PlacedMatrix plain{};
  Factor rows{};     // for a GEMM that sums along its rows
  Factor columns{};  // for a weight gradient, which sums down its columns
};

struct WantedForms {
  bool plain = false;
  bool rows = false;
  bool columns = false;
};

/// [E,K,N] in scratch, running along K, in blocks of 128x128.
Factor quantized_weights(PlanBuilder& plan, const PlacedMatrix& weights);

/// Each function takes scratch for its result.
class LayerFactors {
 public:
  /// Sorts.
  LayerFactors(PlanBuilder& plan, const Layer& layer);

  [[nodiscard]] const Sorting& sorting() const { return sorting_; }

  /// Scratch with a row for each pair.
  PlacedMatrix take_rows(std::int64_t columns) { return plan_.scratch(layer_.type(), layer_.pairs(), columns); }

  /// Of sorted rows, in one pass over them.
  Forms forms(const PlacedMatrix& rows, WantedForms wanted);
  /// Of each pair's row of `tokens`.
  Forms sorted(const PlacedMatrix& tokens, WantedForms wanted);

 protected:
  [[nodiscard]] Grouping groups(Grouped form) const;
  /// Whether the kernel that makes a matrix also quantises it. The cpu's loops do not.
  [[nodiscard]] bool quantizes_at_once() const;
  /// Scratch in e4m3, with a scale for each 128 of a row.
  Factor take_quantized_rows(std::int64_t columns);

  PlanBuilder& plan_;
  const Layer& layer_;
  Sorting sorting_;

 private:
  Forms quantized(const PlacedMatrix& source, WantedForms wanted, bool gathers);
};

}  // namespace raddle::detail
