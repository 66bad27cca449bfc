#include "kernels/gemm/launch.hpp"

#include <fmt/format.h>

#include <random>

#include "kernels/gemm/expressions.hpp"
#include "kernels/gemm/names.hpp"
#include "kernels/packed/host.hpp"

namespace raddle::detail {
namespace {

u64 counter_key() {
  static const u64 kKey = [] {
    std::random_device device;
    return std::uniform_int_distribution<u64>()(device);
  }();
  return kKey;
}

std::string definition_of(u64 number) {
  if (number == 0) return "";
  const ExpressionText& expression = expression_text(number);
  std::string parameters;
  std::string arguments;
  for (std::size_t index = 0; index < expression.names.size(); ++index) {
    parameters += ", const float " + expression.names[index];
    arguments += fmt::format(", extras[{}]", index);
  }
  return fmt::format(
      "#include \"kernels/lib/epilogue/expression.cuh\"\n"
      "namespace raddle_expression {{\n"
      "#line 1 \"the names in {0}\"\n"
      "RADDLE_DEVICE float raddle_value(const float acc{1}) {{ return (\n"
      "#line 1 \"{0}\"\n"
      "{2}); }}\n"
      "#line 1 \"kernel\"\n"
      "}}\n"
      "template <> RADDLE_DEVICE float raddle::detail::user_expression<{3}UL>(float acc, const float* extras) {{\n"
      "  return raddle_expression::raddle_value(acc{4});\n"
      "}}\n",
      kExpressionFile, parameters, expression.text, number, arguments);
}

}  // namespace

void bind_epilogue(Bindings& launch, GemmParams& field, const GemmLaunch& gemm, const GemmPlaces& places) {
  EpilogueParams& epilogue = field.epilogue;
  launch.bind(epilogue.d, places.of(gemm.d));
  epilogue.m = static_cast<u32>(gemm.d.matrix.rows);
  epilogue.n = static_cast<u32>(gemm.d.matrix.columns);
  if (gemm.c) launch.bind(epilogue.c, {places[Buffer::c], *gemm.c});
  if (gemm.bias) launch.bind(epilogue.bias, {places[Buffer::bias], *gemm.bias});
  if (gemm.kernel.epilogue.scaling != Scaling::none) {
    launch.bind(epilogue.a_scales, places.of(gemm.a_scales));
    launch.bind(epilogue.b_scales, places.of(gemm.b_scales));
  }
  const auto bind_coefficients = [&](auto& coefficients) {
    coefficients.alpha.value = 1;
    launch.bind(coefficients.alpha, places[Buffer::alpha]);
    launch.bind(coefficients.beta, places[Buffer::beta]);
  };
  if (gemm.d.matrix.dtype == DType::f64) {
    bind_coefficients(epilogue.in_f64 = {});
  } else {
    bind_coefficients(epilogue.in_f32);
  }
  epilogue.output_scale.value = 1;
  launch.bind(epilogue.output_scale, places[Buffer::output_scale]);
  if (gemm.kernel.epilogue.amax) launch.bind(epilogue.amax, {places[Buffer::amax], packed_row(DType::f32, 1)});
  for (std::size_t index = 0; index < gemm.extras.size(); ++index) {
    if (const std::optional<Matrix>& extra = gemm.extras[index]) {
      launch.bind(epilogue.extras[index].matrix, {places[extra_slot(index)], *extra});
    } else {
      launch.bind(epilogue.extras[index].number, places[extra_slot(index)]);
    }
  }

  const Place scratch = places[Buffer::workspace];
  field.schedule = gemm.schedule;
  launch.bind(field.counters, {scratch, packed_row(DType::i8, gemm.counter_bytes)});
  launch.bind(field.partials, {scratch + gemm.counter_bytes, packed_row(DType::i8, gemm.partial_bytes)});
  field.counter_key = counter_key();
}

std::string initialiser_of(const GateConfig& gate) {
  const auto& [role, kind, interleaved] = gate;
  return initialiser(role, kind, interleaved);
}

std::string initialiser_of(const EpilogueConfig& epilogue) {
  const auto& [d_type, d_column_major, d_aligned, has_c, c_type, c_aligned, bias, bias_type, activation, scaling, amax,
               extras, gate, exponentials, expression] = epilogue;
  std::string listed;
  for (const auto& [kind, type] : extras) listed += initialiser(kind, type) + ", ";
  return initialiser(d_type, d_column_major, d_aligned, has_c, c_type, c_aligned, bias, bias_type, activation, scaling,
                     amax, fmt::format("{{{}}}", listed), initialiser_of(gate), exponentials, expression);
}

const Kernel& kernel_of(KernelDescription description, const EpilogueConfig& epilogue) {
  description.definitions = definition_of(epilogue.expression);
  if (epilogue.expression != 0) description.expression = expression_text(epilogue.expression).text;
  return kernel_of(description);
}

const Kernel& gemm_kernel(const KernelConfig& config, KernelDescription description) {
  const auto& [family, arch, swap_ab, grouped, m, n, k, cluster_m, cluster_n, warps_m, warps_n, least_n, whole_tiles] =
      TileConfig(config);
  const auto& [input, b_input, tf32, a_major, b_major, stages, promotes, a_block, b_block, gathers, unaligned,
               packing] = OperandConfig(config);
  const std::string packed = initialiser(initialiser_of(packing), packing.group);
  const std::string mainloop = initialiser(initialiser(family, arch, swap_ab, grouped, m, n, k, cluster_m, cluster_n,
                                                       warps_m, warps_n, least_n, whole_tiles),
                                           initialiser(input, b_input, tf32, a_major, b_major, stages, promotes,
                                                       a_block, b_block, gathers, unaligned, packed));
  description.name = kernel_name(config);
  description.arch = arch;
  description.config = "KernelConfig" + initialiser(mainloop, initialiser_of(config.epilogue));
  return kernel_of(std::move(description), config.epilogue);
}

}  // namespace raddle::detail
