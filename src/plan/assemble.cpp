#include "src/plan/assemble.hpp"

#include <algorithm>

#include "kernels/geometry.cuh"
#include "src/plan/hints.hpp"
#include "src/plan/resources.hpp"

namespace raddle::detail {
namespace {

/// For the kernels that loop over their work.
std::int64_t blocks_for(std::int64_t items, const KernelConfig& kernel, const Grid& grid, const Gpu& gpu) {
  return std::min<std::int64_t>(items, grid.sm_limit > 0 ? grid.sm_limit : 16 * gpu.sms * resident_blocks(kernel, gpu));
}

Step repack_step(const Input& input, const Grid& grid, const Gpu& gpu) {
  Step step{.kernel = repack_kernel(input, gpu), .launch = {}, .a = input.source, .d = input.operand};
  if (!runs_along_rows(step.a->matrix)) step.a->matrix = step.a->matrix.transposed();
  if (input.major == Major::mn) step.d.matrix = step.d.matrix.transposed();
  if (step.a->matrix.batch_stride == 0) step.a->matrix.batch = step.d.matrix.batch = 1;
  const std::int64_t tiles = repack_tiling(step.a->matrix, step.kernel.swap_ab).tiles;
  step.launch = launch_of(step.kernel, blocks_for(tiles, step.kernel, grid, gpu), 1, grid);
  return step;
}

Step reduce_step(const Step& multiply, const Grid& grid, const Gpu& gpu) {
  Step step = multiply;
  step.producer = multiply.kernel;
  step.kernel = reduce_kernel(multiply.kernel);
  step.a.reset();
  step.b.reset();
  const std::int64_t quads = grid.patches * grid.members * partial_bytes(multiply.kernel) / 16;
  step.launch = launch_of(step.kernel,
                          blocks_for(ceil_div<std::int64_t>(quads, kReduceThreads), step.kernel, grid, gpu), 1, grid);
  return step;
}

}  // namespace

LaunchShape launch_of(const KernelConfig& kernel, std::int64_t blocks, int cluster, const Grid& grid) {
  const Resources resources = resources_of(kernel);
  // Under an SM limit nothing starts early: it would take SMs beside the kernel before it.
  return {static_cast<int>(blocks), cluster, resources.threads, resources.shared_bytes,
          kernel.arch >= 90 && grid.sm_limit == 0};
}

void add_repacks(StepList& list, const Product& product, const Grid& grid) {
  for (const Input* input : {&product.a, &product.b}) {
    if (input->source) list.steps.push_back(repack_step(*input, grid, *list.gpu));
  }
}

KernelConfig repack_kernel(const Input& input, const Gpu& gpu) {
  // It moves bits, so the types of one size share a kernel.
  const int bytes = size_of(input.operand.matrix.dtype);
  return {.family = Family::repack,
          .arch = gpu.arch,
          .input = bytes == 1   ? DType::i8
                   : bytes == 2 ? DType::bf16
                                : DType::f32,
          .swap_ab = runs_along_rows(input.source.value().matrix) != (input.major == Major::k)};
}

KernelConfig reduce_kernel(const KernelConfig& producer) {
  return {.family = Family::reduce,
          .arch = producer.arch,
          .input = producer.input == DType::i8 ? DType::i8 : DType::f32,
          .epilogue = producer.epilogue};
}

RepackTiling repack_tiling(const Matrix& source, bool transposes) {
  RepackTiling tiling;
  if (transposes) {
    tiling.across = ceil_div<std::int64_t>(source.columns, transpose_tile(source.dtype));
    tiling.down = ceil_div<std::int64_t>(source.rows, transpose_tile(source.dtype));
  } else {
    // Up to 1 KB of each row, so that DRAM sees long runs and a ragged last tile wastes little.
    const std::int64_t words = ceil_div<std::int64_t>(source.columns * size_of(source.dtype), 16);
    while (tiling.word_bits < 6 && (1 << tiling.word_bits) < words) ++tiling.word_bits;
    tiling.across = ceil_div<std::int64_t>(words, 1 << tiling.word_bits);
    tiling.down = ceil_div<std::int64_t>(source.rows, (kRepackThreads * kRepackWordsPerThread) >> tiling.word_bits);
  }
  tiling.tiles = tiling.across * tiling.down * source.batch;
  return tiling;
}

void assemble(StepList& list) {
  const Candidate& choice = list.choice.value();
  const Gpu& gpu = *list.gpu;
  const Product product = normalise(list.problem, choice.kernel.swap_ab);
  const Grid grid =
      fitted(grid_of(product, choice.kernel, gpu, list.preferences.sm_limit), choice.kernel, choice.schedule);
  const Deal dealt = deal(grid, choice.kernel, choice.schedule, gpu);

  add_repacks(list, product, grid);
  const Region counters{product.repack_bytes, dealt.counter_bytes};
  const Region partials{counters.offset + counters.bytes, dealt.partial_bytes};
  const Step multiply{
      .kernel = choice.kernel,
      .launch = launch_of(choice.kernel, std::int64_t{dealt.tiles.workers} * grid.members, dealt.cluster, grid),
      .a = product.a.operand,
      .b = product.b.operand,
      .c = product.c,
      .bias = product.bias,
      .d = product.d,
      .schedule = dealt.tiles,
      .counters = counters,
      .partials = partials,
      .hints = hints_for(product, choice.kernel, grid, dealt, gpu)};
  list.steps.push_back(multiply);
  if (dealt.tiles.reduction == Reduction::parallel) list.steps.push_back(reduce_step(multiply, grid, gpu));
  list.workspace_bytes = static_cast<std::size_t>(partials.offset + partials.bytes);
}

}  // namespace raddle::detail
