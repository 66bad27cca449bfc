#include "kernels/packed_expand/host.hpp"

#include <fmt/format.h>

#include "kernels/packed/host_units.hpp"
#include "kernels/packed_expand/unit.cuh"
#include "src/core/names.hpp"

namespace raddle::detail {
namespace {

template <DType Type>
void expand_on_cpu(const ExpandParams& params) {
  visit_units_on_cpu(params.sections,
                     [&](UnitPlace place, int thread) { UnitExpander<Type, HostMemory>(params, place, thread).run(); });
}

}  // namespace

const Kernel& expand_kernel(DType type, const WeightCoding& coding, const Gpu& gpu) {
  return kernel_of(
      {.name = fmt::format("sm{}_expand_{}{}{}_{}_{}", gpu.arch, name_of(coding.format), coding.has_zeros ? "z" : "",
                           coding.rows_share_scales ? "_blocks" : "", name_of(coding.scale_type), name_of(type)),
       .arch = gpu.arch,
       .resources = {.threads = kWarpgroupSize, .blocks_per_sm = coding.bits() == 8 ? 6 : 7},
       .header = "kernels/packed_expand/kernel.cuh",
       .body = fmt::format("expand_weight<DType::{}, kConfig>(params)", name_of(type)),
       .params = "ExpandParams",
       .config = "WeightCoding" + initialiser_of(coding)});
}

void add_expand(PlanBuilder& plan, const ExpandOperands& operands) {
  if (operands.target.matrix.empty()) return;
  const DType type = operands.target.matrix.dtype;
  LaunchBuilder<ExpandParams> launch;
  ExpandParams& params = launch.params;
  params.sections = sections_of(operands.weight.layout);
  params.applies_global_scale = params.sections.has_global_scale && !operands.leaves_global_scale;
  launch.bind(params.packed, operands.weight.bytes());
  launch.bind(params.target, operands.target);
  if (operands.ends) launch.bind(params.ends, *operands.ends);
  if (plan.on_cpu()) {
    return plan.add_loops(launch, type == DType::f16    ? &expand_on_cpu<DType::f16>
                                  : type == DType::bf16 ? &expand_on_cpu<DType::bf16>
                                                        : &expand_on_cpu<DType::f32>);
  }
  plan.add(launch, expand_kernel(type, params.sections, plan.gpu()), params.sections.all_units(),
           fmt::format("expands the {} weights", name_of(params.sections.format)));
}

}  // namespace raddle::detail
