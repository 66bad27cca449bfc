#include "kernels/gemm/names.hpp"

#include <fmt/format.h>

#include <array>

namespace raddle::detail {

namespace {

std::string input_name(const KernelConfig& config) {
  if (config.tf32) return "tf32";
  if (config.widens()) return "i8wide";
  if (config.splits_f32()) return "f32split";
  std::string name(name_of(config.input));
  if (const PackingConfig& packing = config.packing; config.decodes()) {
    return fmt::format("{}{}by{}x{}{}_{}", name_of(packing.format), packing.has_zeros ? "z" : "",
                       packing.rows_share_scales ? kScaleBlock : 1, packing.group, name_of(packing.scale_type), name);
  }
  if (config.b_input != config.input) name += name_of(config.b_input);
  if (config.has_block_scales()) name += fmt::format("by{}x{}", config.a_block, config.b_block);
  return is_fp8(config.input) && !config.promotes ? name + "fast" : name;
}

}  // namespace

std::string epilogue_suffix(const EpilogueConfig& epilogue) {
  std::string suffix = epilogue.d_aligned ? "" : "_unaligned";
  if (epilogue.has_c) suffix += fmt::format("_c{}{}", name_of(epilogue.c_type), epilogue.c_aligned ? "" : "strided");
  if (epilogue.bias != Bias::none) {
    suffix += fmt::format("_{}bias{}", epilogue.bias == Bias::per_row ? "row" : "", name_of(epilogue.bias_type));
  }
  if (epilogue.activation != Activation::none) suffix += fmt::format("_{}", name_of(epilogue.activation));
  if (epilogue.scaling != Scaling::none) suffix += fmt::format("_{}scales", name_of(epilogue.scaling));
  if (epilogue.expression != 0) suffix += fmt::format("_expression{:016x}", epilogue.expression);
  for (const auto& [kind, type] : epilogue.extras) {
    constexpr std::string_view kLetters = " nsrcma";
    if (kind != ExtraConfig::Kind::none)
      suffix += fmt::format("_{}{}", kLetters.at(static_cast<std::size_t>(kind)), name_of(type));
  }
  if (epilogue.exponentiates()) suffix += epilogue.exponentials == Exponentials::capped ? "_capped_exp" : "_exp";
  return epilogue.amax ? suffix + "_amax" : suffix;
}

std::string gate_suffix(const GateConfig& gate) {
  if (gate.role == GateConfig::Role::none) return "";
  return fmt::format("{}_{}{}", gate.interleaved ? "_interleaved" : "", name_of(gate.kind),
                     gate.role == GateConfig::Role::gradient ? "_gradient" : "");
}

std::string kernel_name(const KernelConfig& config) {
  const std::string form = config.grouped == Grouped::none ? "" : fmt::format("_grouped_{}", name_of(config.grouped));
  const std::string head = fmt::format("sm{}{}_{}", config.arch, form, name_of(config.family));
  // BLAS's letters: t is row-major and n column-major.
  const char d_order = config.epilogue.d_column_major ? 'n' : 't';
  const std::string least = config.dynamic_n() ? fmt::format("{}to", config.least_n) : "";
  return fmt::format("{}_{}x{}{}x{}_{}x{}_s{}_w{}x{}{}_{}_{}_{}_{}{}{}{}", head, config.tile_m, least, config.tile_n,
                     config.tile_k, config.cluster_m, config.cluster_n, config.stages, config.warps_m, config.warps_n,
                     config.whole_tiles ? "_whole" : "", config.swap_ab ? "ba" : "ab", input_name(config),
                     name_of(config.epilogue.d_type), config.a_major == Major::k ? 't' : 'n',
                     config.b_major == Major::k ? 'n' : 't', d_order,
                     epilogue_suffix(config.epilogue) + (config.gathers ? "_gathering" : "") +
                         (config.unaligned ? "_by_elements" : "") + gate_suffix(config.epilogue.gate));
}

}  // namespace raddle::detail
