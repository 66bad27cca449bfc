#pragma once

#include "kernels/gemm/launch.hpp"
#include "kernels/gemm_sm90/config.cuh"
#include "kernels/moe_gate/host.hpp"

namespace raddle::detail {

/// The memory of ExponentialParams, packed. D's rows are written up to the next multiple of 16 bytes, with zeros.
struct ExponentialOperands {
  PlacedMatrix references;
  PlacedMatrix targets;
  PlacedMatrix partials;
  Place scale;
  Place cap;
};

/// They add to A B, in the caller's orientation.
struct SecondFactors {
  PlacedMatrix a;
  PlacedMatrix b;
};

/// What a GEMM of a layer has besides. The gate's results take the place of D.
struct Fusion {
  std::optional<GateOperands> gate{};
  Place up{};  // of a dense gate: the second half of B, with the strides of the first
  std::optional<ExponentialOperands> exponentials{};
  std::optional<PlacedMatrix> tokens{};  // if set, A is gathered from these rows
  PlacedMatrix token_of_row{};
  std::optional<PlacedTable> tiles{};  // if the table is made already
  std::optional<SecondFactors> second{};
};

Resources hopper_resources(const KernelConfig& config);

/// Of a config whose groups divide the rows of its own D, whatever its tile.
bool can_have_tokens_along_m(const KernelConfig& config);

/// Null if the kernel can be built and runs on `gpu`; otherwise the rule that it breaks.
const char* broken_hopper_rule(const KernelConfig& config, const Gpu& gpu);

const Kernel& hopper_kernel(const KernelConfig& config);

/// The caller has bound the groups, and the kernel can read a second product's factors as they lie.
void bind_hopper(LaunchBuilder<HopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const Fusion& fusion);
void bind_hopper(LaunchBuilder<DecodingHopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const Fusion& fusion);
/// `unsplit` has the places of A and B before any copy.
void bind_hopper(LaunchBuilder<SplittingHopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const GemmPlaces& unsplit);

}  // namespace raddle::detail
