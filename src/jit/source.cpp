#include "src/jit/source.hpp"

#include <fmt/format.h>

#include "src/plan/names.hpp"
#include "src/plan/resources.hpp"

namespace raddle::detail {
namespace {

struct KernelTemplate {
  std::string_view header;
  std::string_view type;
  std::string_view params;
};

KernelTemplate template_of(const KernelConfig& config) {
  if (config.uses_wgmma()) return {"hopper_gemm", "HopperGemm", "HopperParams"};
  if (config.family == Family::multistage) return {"multistage_gemm", "MultistageGemm", "MultistageParams"};
  if (config.family == Family::table) return {"table", "Table", "TableParams"};
  if (config.family == Family::reduce) return {"reduce", "Reduce", "ReduceParams"};
  return {"repack", "Repack", "RepackParams"};
}

std::string initialiser(const EpilogueConfig& epilogue) {
  // A structured binding, so that a field added to the config and forgotten here does not compile.
  const auto& [d_type, d_column_major, d_aligned, has_c, c_type, c_aligned, bias, bias_type, activation] = epilogue;
  return fmt::format("{{DType::{}, {}, {}, {}, DType::{}, {}, Bias{{{}}}, DType::{}, Activation::{}}}", name_of(d_type),
                     d_column_major, d_aligned, has_c, name_of(c_type), c_aligned, static_cast<int>(bias),
                     name_of(bias_type), name_of(activation));
}

std::string initialiser(const KernelConfig& config) {
  const auto& [family, arch, input, tf32, swap_ab, a_major, b_major, tile_m, tile_n, tile_k, stages, cluster_m,
               cluster_n, warps_m, warps_n, epilogue, least_n, grouped] = config;
  return fmt::format(
      "{{Family::{}, {}, DType::{}, {}, {}, Major{{{}}}, Major{{{}}}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
      "Grouped::{}}}",
      name_of(family), arch, name_of(input), tf32, swap_ab, static_cast<int>(a_major), static_cast<int>(b_major),
      tile_m, tile_n, tile_k, stages, cluster_m, cluster_n, warps_m, warps_n, initialiser(epilogue), least_n,
      name_of(grouped));
}

}  // namespace

KernelSource kernel_source(const KernelConfig& config) {
  const KernelTemplate kernel = template_of(config);
  const Resources resources = resources_of(config);
  const std::string name = kernel_name(config);
  return {name,
          fmt::format("#include \"kernels/{}.cuh\"\n"
                      "namespace raddle::detail {{\n"
                      "static constexpr KernelConfig kConfig{};\n"
                      "RADDLE_KERNEL({}, {}, {}, {}) {{ {}<kConfig>(params).run(); }}\n"
                      "}}\n",
                      kernel.header, initialiser(config), name, kernel.params, resources.threads,
                      resources.blocks_per_sm, kernel.type),
          config.arch};
}

}  // namespace raddle::detail
