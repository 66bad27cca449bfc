#include "kernels/packed_convert/host.hpp"

#include <fmt/format.h>

#include "kernels/packed/host_units.hpp"
#include "kernels/packed_convert/unit.cuh"

namespace raddle::detail {
namespace {

template <bool Packs>
void add_convert_launch(PlanBuilder& plan, const PlacedWeight& weight, const BasicWeightParts<PlacedMatrix>& parts) {
  LaunchBuilder<ConvertParams<Packs>> launch;
  ConvertParams<Packs>& params = launch.params;
  params.sections = sections_of(weight.layout);
  launch.bind(params.packed, weight.bytes());
  launch.bind(params.codes, parts.codes);
  launch.bind(params.scales, parts.scales);
  if (parts.zeros) launch.bind(params.zeros, *parts.zeros);
  if (parts.global_scale) launch.bind(params.global_scale, *parts.global_scale);
  if (parts.order) launch.bind(params.order, *parts.order);
  if (!plan.on_cpu()) {
    return plan.add(launch, convert_kernel(Packs, plan.gpu()), params.sections.all_units(),
                    Packs ? "packs the weight" : "unpacks the weight");
  }
  plan.add_loops(launch, [](const ConvertParams<Packs>& bound) {
    visit_units_on_cpu(bound.sections, [&](UnitPlace place, int thread) {
      UnitConverter<Packs, HostMemory>(bound, place, thread).run();
    });
  });
}

}  // namespace

const Kernel& convert_kernel(bool packs, const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_{}_weight", gpu.arch, packs ? "pack" : "unpack"),
                    .arch = gpu.arch,
                    .resources = {.threads = kWarpgroupSize, .blocks_per_sm = 4},
                    .header = "kernels/packed_convert/kernel.cuh",
                    .body = "convert_weight(params)",
                    .params = packs ? "ConvertParams<true>" : "ConvertParams<false>"});
}

void add_convert(PlanBuilder& plan, bool packs, const PlacedWeight& weight,
                 const BasicWeightParts<PlacedMatrix>& parts) {
  (packs ? add_convert_launch<true> : add_convert_launch<false>)(plan, weight, parts);
}

}  // namespace raddle::detail
