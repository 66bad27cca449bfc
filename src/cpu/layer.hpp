// The small kernels of an experts layer as plain loops, on the same parameters. See kernels/layer/.
#pragma once

#include "kernels/params.cuh"

namespace raddle::detail::cpu {

void sort(const SortParams& params);
void combine(const CombineParams& params, DType type);
void spread(const CombineParams& params, DType type);
void gate(const GateParams& params, const GateConfig& config, DType type);
void routing_gradient(const RoutingParams& params, DType type);

}  // namespace raddle::detail::cpu
