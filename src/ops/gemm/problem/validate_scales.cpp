#include "src/ops/gemm/problem/validate.hpp"

#include <fmt/format.h>

namespace raddle::detail {
namespace {

/// With the problem's batch count.
Matrix scales_of(Name name, ConstView view, Recipe recipe, std::int64_t rows, std::int64_t columns, const Call& call) {
  const std::string_view batched = call.op.batch() > 1 ? ", or a batch of such" : "";
  const ConstView given = view;
  if (recipe == Recipe::tensor && view.rank == 1) {
    view = ConstView(view.data, view.dtype, {view.shape[0], 1, 1}, {view.strides[0], 0, 0}, view.device);
  }
  Matrix matrix = checked_matrix(name, view, call.device, recipe == Recipe::tensor ? 0 : 2);
  if (view.dtype != DType::f32) refuse<kUnsupported>("{} is {}, but it must be f32", name, name_of(view.dtype));
  if (matrix.rows != rows || matrix.columns != columns || (matrix.batch != 1 && matrix.batch != call.op.batch())) {
    refuse("{} is {}, but under the recipe {} for {}x{}x{} it must be {}x{}{}", name, shape_of(given), name_of(recipe),
           call.op.m(), call.op.n(), call.op.k(), rows, columns, batched);
  }
  matrix.batch = call.op.batch();
  matrix.base_aligned = true;  // it makes no other plan
  return matrix;
}

void add_scales(Call& call, const Scales& scales, std::int64_t depth) {
  const Recipe recipe = scales.recipe;
  check_enum("scales.recipe", recipe);
  Problem& problem = call.op;
  const bool blocks = recipe == Recipe::block || recipe == Recipe::block_1d;
  const int b_block = recipe == Recipe::block ? kScaleBlock : 1;
  const std::int64_t along_k = blocks ? ceil_div<std::int64_t>(depth, kScaleBlock) : 1;
  const bool single = recipe == Recipe::tensor;
  const Matrix a = scales_of("scales.a", scales.a, recipe, single ? 1 : problem.m(), along_k, call);
  const Matrix b =
      scales_of("scales.b", scales.b, recipe, along_k, single ? 1 : ceil_div<std::int64_t>(problem.n(), b_block), call);
  if (depth == 0 || problem.k() == 0) return;  // like A and B, they are not read

  const bool scalars = single && a.batch_stride == 0 && b.batch_stride == 0;
  problem.fp8.scaling = blocks ? Scaling::block : scalars ? Scaling::tensor : Scaling::row;
  problem.fp8.a = {a, blocks ? 1 : 0};
  problem.fp8.b = {b.transposed(), blocks ? b_block : 0};
  call.arguments[Buffer::a_scales].address = scales.a.data;
  call.arguments[Buffer::b_scales].address = scales.b.data;
}

}  // namespace

void add_fp8(Call& call, const Epilogue& epilogue, const Options& options, const Grouping* groups) {
  Problem& problem = call.op;
  const Scalar output_scale = epilogue.output_scale.given_or(1);
  if (!is_fp8(problem.d.dtype) && (output_scale.address() != nullptr || output_scale.value() != 1)) {
    refuse<kUnsupported>("output_scale is set and `D` is {}, but only an fp8 `D` takes one", name_of(problem.d.dtype));
  }
  call.arguments[Buffer::output_scale] = argument_of("output_scale", output_scale, problem);
  if (!is_fp8(problem.a.dtype)) {
    problem.fp8.promotes = problem.a.dtype == DType::i8 && problem.k() > kLongestInt32Sum;
    if (!epilogue.scales && epilogue.amax == nullptr) return;
    refuse<kUnsupported>("{} is set and `A` is {}, but only fp8 operands take it", epilogue.scales ? "scales" : "amax",
                         name_of(problem.a.dtype));
  }
  std::int64_t depth = problem.k();
  if (groups != nullptr && groups->form == Grouped::k_grouped && !groups->padded)
    depth = padded_extent(depth, groups->count);
  if (depth > kMaxExtent) {
    refuse("K is {} and takes up to {} once its groups are padded, but the limit is {}", problem.k(), depth,
           kMaxExtent);
  }
  if (epilogue.scales) add_scales(call, *epilogue.scales, depth);
  problem.fp8.promotes = !options.fast_accum || problem.fp8.scaling == Scaling::block;
  problem.fp8.amax = epilogue.amax != nullptr;
  call.arguments[Buffer::amax].address = epilogue.amax;
}

}  // namespace raddle::detail
