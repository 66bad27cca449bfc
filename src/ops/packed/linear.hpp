// A pass of a linear layer with a packed weight: its checks and its lowering.
#pragma once

#include "src/ops/layer/arguments.hpp"
#include "src/ops/layer/gemms.hpp"

namespace raddle::detail {

enum class LinearSlot : unsigned char {
  workspace,
  x,  // in the backward pass, the output's gradient
  weight,
  bias,
  sizes,
  out,  // there, x's gradient
  end,
};

/// One pass of a valid linear layer.
struct LinearPass : SlotMatrices<LinearSlot::end> {
  bool is_backward = false;

  friend bool operator==(const LinearPass&, const LinearPass&) = default;
};

/// As the caller knows it.
const char* name_of(LinearSlot slot, bool is_backward);

/// With `sizes`, the forward pass has a matrix and a row of bias for each group of x's rows, and the groups cover them
/// all. That is the GEMM of an experts layer by itself, for `raddle bench` and `tune`.
ValidCall<LinearPass> validate_linear(bool is_backward, const ConstView& x, const PackedWeight& weight, const View& out,
                                      const std::optional<ConstView>& bias, const Options& options,
                                      const std::optional<ConstView>& sizes = {});

/// Its B is packed, or has been expanded where no kernel decodes it. `plan` gets the launches that come before it.
LayerGemm gemm_of(PlanBuilder& plan, const LinearPass& pass);

Hash hash_of(const LinearPass& pass);
void lower(PlanBuilder& plan, const LinearPass& pass);

}  // namespace raddle::detail
