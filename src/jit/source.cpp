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
  if (config.family == Family::clear) return {"clear", "Clear", "ClearParams"};
  if (config.family == Family::sort) return {"layer/sort", "Sort", "SortParams"};
  if (config.family == Family::combine) return {"layer/combine", "Combine", "CombineParams"};
  if (config.family == Family::gate) return {"layer/gate", "GatePass", "GateParams"};
  if (config.family == Family::routing) return {"layer/routing", "RoutingGradient", "RoutingParams"};
  if (config.family == Family::quantize) {
    if (config.quantize.pass == QuantizeConfig::Pass::rows) return {"quantize_rows", "QuantizeRows", "QuantizeParams"};
    return {"quantize", "Quantize", "QuantizeParams"};
  }
  return {"repack", "Repack", "RepackParams"};
}

std::string initialiser(const EpilogueConfig& epilogue) {
  // A structured binding, so that a field added to the config and forgotten here does not compile.
  const auto& [d_type, d_column_major, d_aligned, has_c, c_type, c_aligned, bias, bias_type, activation, scaling,
               amax] = epilogue;
  return fmt::format("{{DType::{}, {}, {}, {}, DType::{}, {}, Bias{{{}}}, DType::{}, Activation::{}, Scaling::{}, {}}}",
                     name_of(d_type), d_column_major, d_aligned, has_c, name_of(c_type), c_aligned,
                     static_cast<int>(bias), name_of(bias_type), name_of(activation), name_of(scaling), amax);
}

std::string initialiser(const Fp8Config& fp8) {
  const auto& [b_type, promotes, a_block, b_block] = fp8;
  return fmt::format("{{DType::{}, {}, {}, {}}}", name_of(b_type), promotes, a_block, b_block);
}

std::string initialiser(const QuantizedConfig& output) {
  const auto& [type, rows, columns, transposed] = output;
  return fmt::format("{{DType::{}, Span{{{}}}, Span{{{}}}, {}}}", name_of(type), static_cast<int>(rows),
                     static_cast<int>(columns), transposed);
}

std::string initialiser(const QuantizeConfig& quantize) {
  const auto& [pass, first, second] = quantize;
  return fmt::format("{{QuantizeConfig::Pass{{{}}}, {}, {}}}", static_cast<int>(pass), initialiser(first),
                     initialiser(second));
}

std::string initialiser(const GateConfig& gate) {
  const auto& [role, kind, interleaved] = gate;
  return fmt::format("{{GateConfig::Role{{{}}}, Gate::{}, {}}}", static_cast<int>(role), name_of(kind), interleaved);
}

std::string initialiser(const KernelConfig& config) {
  const auto& [family, arch, input, tf32, swap_ab, a_major, b_major, tile_m, tile_n, tile_k, stages, cluster_m,
               cluster_n, warps_m, warps_n, epilogue, least_n, grouped, fp8, quantize, gate, gathers] = config;
  return fmt::format(
      "{{Family::{}, {}, DType::{}, {}, {}, Major{{{}}}, Major{{{}}}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
      "Grouped::{}, {}, {}, {}, {}}}",
      name_of(family), arch, name_of(input), tf32, swap_ab, static_cast<int>(a_major), static_cast<int>(b_major),
      tile_m, tile_n, tile_k, stages, cluster_m, cluster_n, warps_m, warps_n, initialiser(epilogue), least_n,
      name_of(grouped), initialiser(fp8), initialiser(quantize), initialiser(gate), gathers);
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
