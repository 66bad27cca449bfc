// Brings the factors of an experts layer's GEMMs into the order and the type that those read.
#pragma once

#include "kernels/moe_sort/host.hpp"
#include "src/ops/layer/gemms.hpp"
#include "src/ops/moe/layer.hpp"

namespace raddle::detail {

/// A matrix with a row for each pair, as its readers need it. Without fp8, all three are the same memory.
struct Forms {
  PlacedMatrix plain{};
  Factor rows{};     // for a GEMM that sums along its rows
  Factor columns{};  // for a weight gradient, which sums down its columns

  /// Those that are fp8.
  [[nodiscard]] std::vector<QuantizedOutput> quantized() const;
};

struct WantedForms {
  bool plain = false;
  bool rows = false;
  bool columns = false;
};

/// [E,K,N] in scratch, running along K, in blocks of 128x128.
Factor quantized_weights(PlanBuilder& plan, const PlacedMatrix& weights);

class LayerFactors {
 public:
  LayerFactors(PlanBuilder& plan, const Layer& layer);

  /// Comes last, since it makes tables for the other launches, and runs first.
  void add_sorting();
  [[nodiscard]] const Sorting& sorting() const { return sorting_; }

  /// Scratch with a row for each pair.
  PlacedMatrix take_rows(std::int64_t columns) { return plan_.scratch(layer_.type(), layer_.pairs(), columns); }

  /// Of each pair's row of `tokens`, in scratch unless the GEMMs gather them.
  Forms sorted(const PlacedMatrix& tokens, WantedForms wanted);

 protected:
  [[nodiscard]] Grouping groups(Grouped form) const;
  /// Of groups of rows. The sort makes the first few.
  PlacedTable table_of(const TileTable& table, const char* items);

  /// Whether a 16-bit GEMM's epilogue can apply the gate.
  [[nodiscard]] bool fuses() const;
  /// Whether the kernel that makes a matrix also quantises it. The cpu's loops do not.
  [[nodiscard]] bool quantizes_at_once() const;
  /// Whether the gate's kernels can: a tile's 128 features fill whole blocks of the gate and up projections.
  [[nodiscard]] bool gate_quantizes() const;

  /// Scratch. Without fp8, there is always a plain form.
  Forms take_forms(std::int64_t columns, WantedForms wanted);
  /// Fills the fp8 forms in one pass, from the plain one or from each pair's row of `tokens`.
  void quantize(const Forms& forms, const std::optional<PlacedMatrix>& tokens = {});

  PlanBuilder& plan_;
  const Layer& layer_;
  Sorting sorting_;

 private:
  [[nodiscard]] bool can_fuse() const;

  std::array<Place, kSortTables> table_places_{};
  std::vector<PlacedTable> tables_;
};

}  // namespace raddle::detail
