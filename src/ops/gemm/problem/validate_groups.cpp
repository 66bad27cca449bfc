#include "src/ops/gemm/problem/validate.hpp"

#include <array>
#include <utility>

namespace raddle::detail {
namespace {

void check_input_type(DType type, bool takes_fp8) {
  if (!is_float(type) && !(takes_fp8 && is_fp8(type))) {
    refuse<kUnsupported>("`A` is {}, but it must be {}f16, bf16 or f32", name_of(type), takes_fp8 ? "fp8, " : "");
  }
}

Grouping grouping_of(const ConstView& a, const ConstView& b, const ConstView& d, const Groups& groups) {
  Grouping result = validate_numbers(groups, d.device, "D");
  const std::array ranks{a.rank, b.rank, d.rank};
  if (ranks == std::array{2, 2, 3}) {
    result.form = Grouped::k_grouped;
  } else if (ranks == std::array{3, 3, 3}) {
    if (groups.kind != Groups::Kind::sizes) refuse("`A`, `B` and `D` all have rank 3, so groups.kind must be sizes");
    result.counting = Counting::masked;
  } else if (ranks != std::array{2, 3, 2} && ranks != std::array{3, 2, 2}) {
    refuse("`A`, `B` and `D` have ranks {}, {} and {}, but they must be 2, 3, 2 or 3, 2, 2 or 2, 2, 3 or all 3", a.rank,
           b.rank, d.rank);
  }
  for (const auto& [name, view] : {std::pair{"A", &a}, {"B", &b}, {"D", &d}}) {
    if (view->rank == 3 && view->shape[0] != result.count) {
      refuse("{0} is {1} and there are {2} groups, but {0} must have a matrix for each", Name(name), shape_of(*view),
             result.count);
    }
  }
  return result;
}

/// For an fp8 weight gradient over `extent` tokens whose caller has not said whether the operands are padded.
bool scales_show_padding(const Scales& scales, const Grouping& groups, std::int64_t extent) {
  const bool padding_moves_rows = groups.count > 1 || (groups.count == 1 && groups.counting == Counting::borders);
  if (!padding_moves_rows || extent <= 0 || extent % kScaleBlock != 0) return false;
  if (scales.recipe == Recipe::block || scales.recipe == Recipe::block_1d) {
    const int rank = scales.a.rank;
    if (rank < 2 || rank > 3 || scales.a.shape.at(static_cast<std::size_t>(rank - 1)) != extent / kScaleBlock)
      return false;
    if (groups.count > 1) return true;
  } else {
    const auto is_per_group = [&](const ConstView& view) {
      return (view.rank == 3 || (view.rank == 1 && scales.recipe == Recipe::tensor)) && view.shape[0] == groups.count;
    };
    if (!is_per_group(scales.a) && !is_per_group(scales.b)) return false;
  }
  refuse(
      "padded is not given, but operands of {} tokens with these scales could be padded or not: set it to true if "
      "they were quantised in these groups, and otherwise to false",
      extent);
}

/// As a batch of vectors that run along `extent`, the last axis or the one before it.
ConstView batched_bias(const ConstView& bias, int groups, std::int64_t extent, bool per_row) {
  const bool shared = bias.rank == 1 && bias.shape[0] == extent;
  if (!shared && (bias.rank != 2 || bias.shape[0] != groups || bias.shape[1] != extent)) {
    refuse("bias is {0}, but it must be {1}x{2} (a row for each group) or {2} (one for all)", shape_of(bias), groups,
           extent);
  }
  const ConstView rows(bias.data, bias.dtype, {shared ? 1 : groups, 1, extent},
                       {shared ? 0 : bias.strides[0], 0, bias.strides[shared ? 0 : 1]}, bias.device);
  return per_row ? rows.transposed() : rows;
}

/// With no groups, every row belongs to none: a GEMM over no K.
void drop_k(ConstView& a, ConstView& b, Epilogue& epilogue) {
  for (ConstView* view : {&a, &b}) view->shape[0] = view->rank == 3 ? 1 : view->shape[0];
  const auto a_k = static_cast<std::size_t>(a.rank - 1);
  const auto b_k = static_cast<std::size_t>(b.rank - 2);
  if (a.shape[a_k] == b.shape[b_k]) a.shape[a_k] = b.shape[b_k] = 0;
  epilogue.bias.reset();
  epilogue.scales.reset();
  epilogue.expression.reset();
}

void transpose(Call& call) {
  call.op = transposed_problem(call.op);
  std::swap(call.arguments[Buffer::a], call.arguments[Buffer::b]);
  std::swap(call.arguments[Buffer::a_scales], call.arguments[Buffer::b_scales]);
}

}  // namespace

Problem transposed_problem(Problem problem) {
  problem.a = std::exchange(problem.b, problem.a.transposed()).transposed();
  std::swap(problem.fp8.a, problem.fp8.b);
  problem.d = problem.d.transposed();
  for (std::optional<Matrix>& extra : problem.extras) {
    if (extra) extra = extra->transposed();
  }
  if (problem.c) problem.c = problem.c->transposed();
  if (problem.bias) problem.bias = problem.bias->transposed();
  return problem;
}

Call validate_groups(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                     const Epilogue& epilogue, const Options& options) {
  Grouping grouping = grouping_of(a, b, d, groups);
  check_input_type(a.dtype, true);
  const bool divides_columns = a.rank == 3 && b.rank == 2;
  if (epilogue.c && d.rank == 2 && epilogue.c->rank != 2) {
    refuse("`C` is {} and `D` is {}, but `C` must have `D`'s shape", shape_of(*epilogue.c), shape_of(d));
  }

  if (grouping.form == Grouped::k_grouped && is_fp8(a.dtype)) {
    if (!groups.padded && epilogue.scales)
      grouping.padded = scales_show_padding(*epilogue.scales, grouping, a.shape[1]);
  } else if (grouping.padded) {
    refuse("groups.padded is set, but only the operands of an fp8 weight gradient can be padded");
  }
  if (divides_columns && epilogue.scales && epilogue.scales->recipe == Recipe::block) {
    refuse("the recipe is block and the groups divide `B`'s columns, but no block may span two groups");
  }

  ConstView left = a;
  ConstView right = b;
  Epilogue batched = epilogue;
  if (epilogue.bias) {
    const std::int64_t extent = d.shape[divides_columns ? 0 : static_cast<std::size_t>(d.rank - 1)];
    batched.bias = batched_bias(*epilogue.bias, grouping.count, extent, divides_columns);
  }
  if (grouping.count == 0 && d.rank == 2) drop_k(left, right, batched);
  Call call = validate(left, right, d, batched, options, &grouping);
  if (divides_columns) transpose(call);

  Problem& problem = call.op;
  const Arguments::Argument& beta = call.arguments[Buffer::beta];
  grouping.keeps_empty = grouping.form == Grouped::k_grouped && call.arguments[Buffer::c].address == d.data &&
                         problem.c == problem.d && beta.address == nullptr && beta.number == 1 && !problem.bias &&
                         problem.activation == Activation::none && !problem.fp8.amax && !epilogue.expression;
  grouping.transposed = divides_columns;
  problem.tf32 = false;
  problem.groups = grouping;
  call.arguments[Buffer::numbers].address = groups.numbers.data;
  call.arguments[Buffer::report].address = groups.report;
  return call;
}

Call validate_list(const GemmList& list, const Options& options) {
  const Device device = list.shapes.device;
  Grouping grouping{.form = Grouped::pointer_array,
                    .numbers = checked_integers("shapes", list.shapes, device, 2, "shapes"),
                    .addresses = checked_integers("addresses", list.addresses, device, 2, "shapes"),
                    .pitches = checked_integers("pitches", list.pitches, device, 2, "shapes"),
                    .reports = list.report != nullptr};
  grouping.count = checked_count(grouping.numbers.rows);
  const Matrix& addresses = grouping.addresses;
  if (grouping.numbers.columns != 3 || addresses.rows != grouping.count || addresses.columns < 3 ||
      addresses.columns > 4 || grouping.pitches.rows != addresses.rows ||
      grouping.pitches.columns != addresses.columns) {
    refuse("shapes is {}, addresses {} and pitches {}, but they must be Gx3, and both Gx3 or both Gx4",
           shape_of(list.shapes), shape_of(list.addresses), shape_of(list.pitches));
  }
  if (addresses.dtype != DType::i64)
    refuse<kUnsupported>("addresses is {}, but it must be i64", name_of(addresses.dtype));
  check_input_type(list.input, false);

  // An empty GEMM checks the types, the epilogue and the options. Its strides then carry the orders.
  const View output = row_major<void>(nullptr, list.output, 0, 0, device);
  const View input = row_major<void>(nullptr, list.input, 0, 0, device);
  const Scalar beta = list.beta.given_or(addresses.columns == 4 ? 1 : 0);
  Call call = validate(input, input, output,
                       {.alpha = list.alpha, .beta = beta, .c = output, .activation = list.activation}, options);
  Problem& problem = call.op;
  (list.a_column_major ? problem.a.row_stride : problem.a.column_stride) = 1;
  (list.b_column_major ? problem.b.row_stride : problem.b.column_stride) = 1;
  problem.tf32 = false;
  problem.groups = grouping;
  call.arguments[Buffer::numbers].address = list.shapes.data;
  call.arguments[Buffer::addresses].address = list.addresses.data;
  call.arguments[Buffer::pitches].address = list.pitches.data;
  call.arguments[Buffer::report].address = list.report;
  return call;
}

}  // namespace raddle::detail
