#include "kernels/quantize/host.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/clear/host.hpp"
#include "raddle/grouped.hpp"
#include "src/core/names.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

using Pass = QuantizeConfig::Pass;

/// The part of the L2 that gathered rows may take. The outputs pass through it too.
constexpr std::int64_t kL2PartsForStrip = 5;

/// Shorter rows would leave most of a block of the row kernel idle.
constexpr std::int64_t kShortestLongRow = 1024;

std::string name_part(const QuantizedConfig& output) {
  if (!is_fp8(output.type)) return "";
  constexpr std::array kSpans{"1", "128", "all"};
  return fmt::format("_{}_{}x{}_{}", name_of(output.type), kSpans.at(static_cast<std::size_t>(output.rows)),
                     kSpans.at(static_cast<std::size_t>(output.columns)), output.transposed ? 'n' : 't');
}

std::string output_initialiser(const QuantizedConfig& output) {
  const auto& [type, rows, columns, transposed] = output;
  return initialiser(type, rows, columns, transposed);
}

QuantizeConfig config_for(const Quantization& call) {
  QuantizeConfig config{
      .input = call.source.matrix.dtype, .grouped = call.groups.has_value(), .gathers = call.source_of_row.has_value()};
  config.first = config_of(call.first);
  if (call.second) config.second = config_of(*call.second);
  const QuantizedConfig by_rows{config.first.type, Span::one, Span::all, false};
  if (!call.second && !call.groups && config.first == by_rows && call.source.matrix.columns >= kShortestLongRow) {
    config.pass = Pass::rows;
  }
  return config;
}

/// The maxima that an output's blocks take a pass of their own to find.
std::int64_t amax_count(const QuantizedOutput& output, const QuantizeConfig& config) {
  const Matrix& scales = output.scales.matrix;
  return config_of(output).spans_tiles() && config.pass != Pass::rows ? scales.rows * scales.columns * scales.batch : 0;
}

/// The tiles across one of the even strips in which `source` is gathered.
std::int64_t strip_width(const Matrix& source, std::int64_t across, const Gpu& gpu) {
  const std::int64_t bytes = std::max<std::int64_t>(source.rows, 1) * kScaleBlock * size_of(source.dtype);
  std::int64_t width = std::min<std::int64_t>(across, gpu.l2_bytes / kL2PartsForStrip / bytes);
  while (width > 0 && across % width != 0) --width;
  return width > 0 ? width : across;
}

}  // namespace

std::string outputs_suffix(const QuantizeConfig& config) { return name_part(config.first) + name_part(config.second); }

std::string initialiser_of(const QuantizeConfig& config) {
  const auto& [input, grouped, pass, first, second, gathers] = config;
  return initialiser(input, grouped, pass, output_initialiser(first), output_initialiser(second), gathers);
}

QuantizedConfig config_of(const QuantizedOutput& output) {
  return {output.data.matrix.dtype, output.rows, output.columns, !output.data.matrix.runs_along_rows()};
}

void bind_output(Bindings& launch, QuantizedParams& field, const QuantizedOutput& output, Place amaxes,
                 std::int64_t count) {
  launch.bind(field.data, output.data);
  launch.bind(field.scales, output.scales);
  launch.bind(field.amaxes, {amaxes, packed_row(DType::i32, count)});
  field.amax_count = count;
  if (count > 0) field.amaxes_per_matrix = static_cast<int>(count / output.scales.matrix.batch);
}

const Kernel& quantize_kernel(const QuantizeConfig& config, const Gpu& gpu) {
  const auto& [input, grouped, pass, first, second, gathers] = config;
  constexpr std::array kPasses{"_measure", "", "_rows"};
  const bool by_rows = pass == Pass::rows;
  return kernel_of({.name = fmt::format("sm{}{}_quantize{}_{}{}{}", gpu.arch, grouped ? "_grouped_rows" : "",
                                        kPasses.at(static_cast<std::size_t>(pass)), name_of(input),
                                        outputs_suffix(config), gathers ? "_gathering" : ""),
                    .arch = gpu.arch,
                    .resources = by_rows
                                     ? Resources{kQuantizeRowThreads, 16, 6}
                                     : Resources{kQuantizeThreads, kQuantizeSharedBytes, size_of(input) == 4 ? 2 : 3},
                    .header = by_rows ? "kernels/quantize/rows_kernel.cuh" : "kernels/quantize/kernel.cuh",
                    .body = by_rows ? "QuantizeRows<kConfig>(params).run()" : "Quantize<kConfig>(params).run()",
                    .params = "QuantizeParams",
                    .config = "QuantizeConfig" + initialiser_of(config)});
}

void add_quantize(PlanBuilder& plan, Quantization call) {
  const Gpu& gpu = plan.gpu();
  if (gpu.arch < 89) refuse<Error::Kind::no_kernel>("the GPU is sm_{}, but fp8 needs sm_89 or later", gpu.arch);
  if (!call.groups && !call.source.matrix.runs_along_rows()) {
    call.source = call.source.transposed();
    call.first = call.first.transposed();
    if (call.second) call.second = call.second->transposed();
  }
  const QuantizeConfig config = config_for(call);
  Matrix source = call.source.matrix;
  if (call.source_of_row) source.rows = call.source_of_row->matrix.columns;
  const std::int64_t height = call.groups ? padded_extent(source.rows, call.groups->count) : source.rows;
  const std::int64_t across = config.pass == Pass::rows ? 1 : ceil_div<std::int64_t>(source.columns, kScaleBlock);
  const std::int64_t down = config.pass == Pass::rows ? height : ceil_div<std::int64_t>(height, kScaleBlock);
  const std::int64_t tiles = std::min(across * down, kMaxExtent + 1) * source.batch;
  if (tiles > kMaxExtent) refuse("x takes {} tiles or more, but the limit is {}", tiles, kMaxExtent);

  const std::int64_t first_amaxes = amax_count(call.first, config);
  const std::int64_t amaxes = first_amaxes + (call.second ? amax_count(*call.second, config) : 0);
  const PlanBuilder::Scope scope(plan);
  std::optional<PlacedTable> table;
  if (call.groups)
    table = add_table(plan, block_table(*call.groups, source.rows), {call.numbers, call.report}, "blocks");
  const Place scratch = plan.scratch(4 * amaxes);

  const auto add_pass = [&](Pass pass, const char* purpose) {
    LaunchBuilder<QuantizeParams> launch;
    QuantizeParams& params = launch.params;
    launch.bind(params.source, call.source);
    params.rows = static_cast<u32>(source.rows);
    params.columns = static_cast<u32>(source.columns);
    params.tiles = static_cast<int>(tiles);
    const std::int64_t strip = config.gathers ? strip_width(call.source.matrix, across, gpu) : across;
    params.tiles_across = Divisor(static_cast<int>(std::max<std::int64_t>(strip, 1)));
    params.tiles_down = Divisor(static_cast<int>(std::max<std::int64_t>(down, 1)));
    bind_output(launch, params.first, call.first, scratch, first_amaxes);
    if (call.second) {
      bind_output(launch, params.second, *call.second, scratch + 4 * first_amaxes, amaxes - first_amaxes);
    }
    if (call.source_of_row) launch.bind(params.source_of_row, *call.source_of_row);
    if (table) bind_table(launch, params.blocks, *table);
    QuantizeConfig built = config;
    built.pass = pass;
    plan.add(launch, quantize_kernel(built, gpu), tiles, purpose);
  };
  if (amaxes > 0) {
    add_clear(plan, scratch, amaxes, "zeroes the amax of each block");
    add_pass(Pass::measure, "finds the amax of each block that spans tiles");
  }
  // Without groups there are no tiles, but there are rows to zero.
  if (!source.empty() || tiles > 0 || amaxes > 0) add_pass(config.pass, "scales each block and rounds it to fp8");
}

}  // namespace raddle::detail
