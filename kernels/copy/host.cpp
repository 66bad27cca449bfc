#include "kernels/copy/host.hpp"

#include <fmt/format.h>

#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

/// How one matrix is cut into tiles.
struct Tiling {
  int word_bits = 0;
  std::int64_t across = 0;
  std::int64_t down = 0;
};

Tiling tiling_of(const RepackConfig& config, const Matrix& source, const Matrix& target) {
  constexpr int kWords = kRepackThreads * kRepackWordsPerThread;
  if (config.transposes) {
    const std::int64_t side = transpose_tile(source.dtype);
    return {0, ceil_div(source.columns, side), ceil_div(target.columns, side)};
  }
  // Up to 1 KB of each row, so that DRAM sees long runs and a ragged last tile wastes little; more if rows are few.
  const std::int64_t words = ceil_div<std::int64_t>(target.columns * size_of(source.dtype), 16);
  const auto widens = [&](int width) { return width < words && (width < 64 || 2 * width * source.rows <= kWords); };
  int bits = 0;
  while (config.pads_groups ? 16 << bits < kScaleBlock : widens(1 << bits)) ++bits;
  return {bits, ceil_div<std::int64_t>(words, 1 << bits), ceil_div<std::int64_t>(source.rows, kWords >> bits)};
}

}  // namespace

RepackConfig repack_config(DType type, bool transposes, bool whole_words, bool pads_groups) {
  const int bytes = size_of(type);
  const DType bits = bytes == 1 ? DType::i8 : bytes == 2 ? DType::bf16 : bytes == 4 ? DType::f32 : DType::i64;
  return {bits, transposes, whole_words, pads_groups};
}

const Kernel& repack_kernel(const RepackConfig& config, const Gpu& gpu) {
  const auto& [type, transposes, whole_words, pads_groups, splits] = config;
  const int side = transpose_tile(type);
  return kernel_of(
      {.name =
           fmt::format("sm{}{}_repack_{}bit{}{}{}", gpu.arch, pads_groups ? "_grouped_depth" : "", 8 * size_of(type),
                       splits ? "_splitting" : "", transposes ? "_transposing" : "", whole_words ? "" : "_unaligned"),
       .arch = gpu.arch,
       .resources = {kRepackThreads, transposes ? side * side * size_of(type) : 0, 3},
       .header = "kernels/copy/kernel.cuh",
       .body = "Repack<kConfig>(params).run()",
       .params = "RepackParams",
       .config = fmt::format("RepackConfig{}", initialiser(type, transposes, whole_words, pads_groups, splits))});
}

void add_repack(PlanBuilder& plan, const RepackConfig& config, const RepackOperands& operands, std::string purpose) {
  const Matrix& source = operands.source.matrix;
  Matrix target = operands.target.matrix;
  const Tiling tiling = tiling_of(config, source, target);
  std::int64_t tiles = tiling.across * tiling.down * source.batch;
  for (const CopyAxis& axis : operands.outer) tiles = std::min(tiles, kMaxExtent + 1) * axis.extent;
  if (tiles > kMaxExtent) refuse("these layouts take {} tiles or more, but the limit is {}", tiles, kMaxExtent);

  LaunchBuilder<RepackParams> launch;
  RepackParams& params = launch.params;

  launch.point(params.source, operands.source);
  launch.point(params.target, operands.target);
  params.rows = static_cast<u32>(source.rows);
  params.columns = static_cast<u32>(source.columns);
  params.word_bits = tiling.word_bits;
  params.tiles = static_cast<int>(tiles);
  params.tiles_across = Divisor(static_cast<int>(tiling.across));
  params.tiles_down = Divisor(static_cast<int>(tiling.down));
  if (operands.blocks) bind_table(launch, params.blocks, *operands.blocks);

  if (config.whole_words) target.columns = round_up<std::int64_t>(target.columns, 16 / size_of(target.dtype));
  Axes read = source;
  Axes written = target;
  const auto add_outer = [&](const CopyAxis& axis) {
    params.outer[params.outer_count++] = {Divisor(static_cast<int>(axis.extent)), axis.source_stride,
                                          axis.target_stride};
  };
  if (source.batch > 1)
    add_outer({source.batch, source.batch_stride, target.batch / source.batch * target.batch_stride});
  for (const CopyAxis& axis : operands.outer) {
    add_outer(axis);
    read.add(axis.extent, axis.source_stride);
    written.add(axis.extent, axis.target_stride);
  }
  launch.allow(operands.source.place, read, Access::read_words);
  launch.allow(operands.target.place, written, Access::read_write);
  plan.add(launch, repack_kernel(config, plan.gpu()), tiles, std::move(purpose));
}

}  // namespace raddle::detail
