
#include "kernels/gemm_reduce/host.hpp"
#include <fmt/core.h>

#include "kernels/gemm/names.hpp"
#include "kernels/gemm_reduce/params.cuh"

namespace raddle::detail {

const Kernel& reduce_kernel(const KernelConfig& producer) {
  const EpilogueConfig& epilogue = producer.epilogue;
  return kernel_of(
      {.name = fmt::format("sm{}_reduce_{}_{}_{}{}", producer.arch, name_of(producer.total_type()),
                           name_of(epilogue.d_type), epilogue.d_column_major ? 'n' : 't', epilogue_suffix(epilogue)),
       .arch = producer.arch,
       .resources = {.threads = kReduceThreads, .blocks_per_sm = 4},
       .header = "kernels/gemm_reduce/kernel.cuh",
       .body = "reduce<kConfig>(params)",
       .params = "ReduceParams",
       .config =
           "ElementwiseConfig" + initialiser(initialiser_of(epilogue), producer.total_type(), Grouped::none, true)},
      epilogue);
}

void add_reduce(PlanBuilder& plan, const GemmLaunch& producer, const GemmPlaces& places) {
  const KernelConfig& kernel = producer.kernel;

  LaunchBuilder<ReduceParams> launch;
  ReduceParams& params = launch.params;
  bind_epilogue(launch, params.gemm, producer, places);
  params.producer = kernel;
  params.fragments_across = Divisor(kernel.tile_n / 8);
  params.fragments_per_tile = Divisor(kernel.tile_m / 16 * (kernel.tile_n / 8));
  params.tiles_per_cluster = Divisor(kernel.cluster_size());
  plan.add(launch, reduce_kernel(kernel),
           ceil_div<std::int64_t>(producer.partial_bytes / producer.schedule.slices / 16, kReduceThreads),
           "adds up the partial sums and stores D");
}

}  // namespace raddle::detail
