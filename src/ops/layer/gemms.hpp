// The GEMMs that a layer is made of, and their factors.
#pragma once

#include "kernels/quantize/host.hpp"
#include "src/ops/gemm/lower.hpp"

namespace raddle::detail {

/// A matrix, with its scales if it is fp8.
struct Factor {
  PlacedMatrix values{};
  std::optional<PlacedMatrix> scales{};
  bool gathered = false;  // `values` has a row for each token, and the GEMM looks up those of the pairs
};

/// Scratch for [rows, k] in fp8, running along k. `across` rows and `along` of k share a scale.
QuantizedOutput take_quantized(PlanBuilder& plan, std::int64_t rows, std::int64_t k, Span across, Span along,
                               DType type = DType::e4m3, std::int64_t batch = 1);

/// The shape of a D that a gate takes the place of.
PlacedMatrix unstored(DType type, std::int64_t rows, std::int64_t columns);

/// [E,N] as [E,1,N].
PlacedMatrix as_batch_of_rows(const PlacedMatrix& rows);

/// Whether a GEMM's epilogue can apply a gate of this width, or its derivative.
bool can_fuse_gate(const PlanBuilder& plan, const Matrix& tokens, std::int64_t width,
                   const std::optional<PlacedMatrix>& kept);

struct LayerGemm {
  LayerGemm(const PlacedMatrix& a, const PlacedMatrix& b, const PlacedMatrix& d, std::int64_t batch = 1);

  /// Both are as their factors lie in the GEMM. Under block scaling, `b_block` of B's columns share a scale.
  void set_scales(Scaling scaling, const PlacedMatrix& a, const PlacedMatrix& b, int b_block);
  void set_result(const PlacedMatrix& d);
  /// A row for each matrix of the batch.
  void set_bias(const PlacedMatrix& rows);
  /// `one` is an argument that is 1.
  void add_to_result(Place one);
  /// On Hopper, for groups of rows in 16 bits.
  void add_product(const SecondFactors& factors);
  /// The gate takes the accumulators, so D has a shape and no memory.
  void set_gate(const GateOperands& gate);

  Problem problem;
  GemmPlaces places;
  Fusion fusion;
};

/// A forced kernel holds for those of a layer's GEMMs that can run it.
class LayerPlanner {
 public:
  explicit LayerPlanner(const PlanBuilder& plan) : plan_(plan) {}

  Assembly assemble(const Problem& problem);
  /// Throws if none could.
  void check_forced_kernel() const;

 private:
  const PlanBuilder& plan_;
  bool has_forced_kernel_ = false;
  std::string first_refusal_;
};

}  // namespace raddle::detail
