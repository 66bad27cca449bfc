#include "src/plan/launch.hpp"

#include "kernels/geometry.cuh"
#include "kernels/params.cuh"
#include "src/plan/assemble.hpp"
#include "src/plan/grouped.hpp"

namespace raddle::detail {
namespace {

void* in_workspace(std::int64_t offset, const Arguments& arguments) {
  return arguments.workspace == nullptr ? nullptr : static_cast<std::byte*>(arguments.workspace) + offset;
}

Strided<const void> input_param(const std::optional<Operand>& operand, const Arguments& arguments) {
  if (!operand) return {};
  const Matrix& matrix = operand->matrix;
  return {address_of(*operand, arguments), matrix.row_stride, matrix.column_stride, matrix.batch_stride};
}

ProductParams product_params(const Step& step, const Arguments& arguments) {
  const Matrix& d = step.d.matrix;
  return {step.schedule,
          {{arguments.d, d.row_stride, d.column_stride, d.batch_stride},
           input_param(step.c, arguments),
           input_param(step.bias, arguments),
           {arguments.alpha.address(), arguments.alpha.value()},
           {arguments.beta.address(), arguments.beta.value()},
           static_cast<u32>(d.rows),
           static_cast<u32>(d.columns)},
          static_cast<u64*>(in_workspace(step.counters.offset, arguments)),
          in_workspace(step.partials.offset, arguments)};
}

/// For boxes of one slab of `shape`, with `lines` of its lines.
TensorMapSpec map_spec(const void* base, const Matrix& oriented, const TileShape& shape, int lines) {
  const Matrix matrix = shape.rows_are_lines ? oriented : oriented.transposed();
  const auto unsigned_of = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  // An axis of one element has a stride of 0 here, which the driver does not take.
  const auto stride = [&](std::int64_t elements) {
    return elements == 0 ? 16 : unsigned_of(elements * size_of(matrix.dtype));
  };
  return {.base = base,
          .dtype = matrix.dtype,
          .extents = {unsigned_of(matrix.columns), unsigned_of(matrix.rows),
                      matrix.batch_stride == 0 ? 1 : unsigned_of(matrix.batch)},
          .stride_bytes = {stride(matrix.row_stride), stride(matrix.batch_stride)},
          .box = {static_cast<std::uint32_t>(shape.slab_length()), static_cast<std::uint32_t>(lines), 1},
          .swizzle_bytes = shape.width() == 16 ? 0 : shape.width()};
}

int box_lines(const Step& step, Side side) {
  const KernelConfig& kernel = step.kernel;
  const int sharers = multicast_count(kernel, side);
  if (side == Side::b && kernel.grouped == Grouped::rows) return token_box_lines(kernel);
  if (side == Side::a || !kernel.flexible()) return operand_shape(kernel, side).lines / sharers;
  return ceil_div(kernel.width_for(step.schedule.columns.widest()), 8 * sharers) * 8;
}

BatchIndex encode_input(const Step& step, Side side, const Arguments& arguments, Launcher& launcher, TensorMap& map) {
  const Operand& operand = side == Side::a ? step.a.value() : step.b.value();
  const TileShape shape = operand_shape(step.kernel, side);
  const int lines = box_lines(step, side);
  const bool ragged = step.kernel.grouped == Grouped::depth;
  if (operand.matrix.empty()) {
    // A tensor map cannot be empty. This one has a single matrix, near D, and every load asks for the second.
    const auto* const d = static_cast<const std::byte*>(arguments.d);
    const Matrix one_element{operand.matrix.dtype, 1, 1};
    TensorMapSpec spec = map_spec(d - reinterpret_cast<std::uintptr_t>(d) % 16, one_element, shape, lines);
    spec.ragged = ragged;
    map = launcher.encode(spec);
    return {1, 0};
  }
  TensorMapSpec spec = map_spec(address_of(operand, arguments), operand.matrix, shape, lines);
  spec.round_to_tf32 = step.kernel.tf32;
  spec.ragged = ragged;
  map = launcher.encode(spec);
  return {0, operand.matrix.batch_stride == 0 ? 0 : 1};
}

GroupTable group_table(const StepList& list, const Step& step, const Arguments& arguments) {
  if (!list.problem.groups) return {};
  const TableLayout layout = table_layout(*list.problem.groups);
  return {static_cast<u64*>(in_workspace(step.table.offset, arguments)),
          static_cast<GroupEntry*>(in_workspace(step.table.offset + layout.entries, arguments)),
          static_cast<ListEntry*>(in_workspace(step.table.offset + layout.products, arguments)),
          layout.entry_count,
          static_cast<u32>(step.d.matrix.rows),
          static_cast<u32>(step.d.matrix.columns),
          static_cast<u32>(list.problem.k()),
          list.choice ? list.choice->schedule.raster_group : 1};
}

TableParams table_params(const StepList& list, const Step& step, const Arguments& arguments) {
  const Grouping& groups = list.problem.groups.value();
  const auto integers = [](const void* data, const Matrix& matrix) {
    return Integers{{data, matrix.row_stride, matrix.column_stride, 0}, matrix.dtype == DType::i64};
  };
  return {.table = group_table(list, step, arguments),
          .numbers = integers(arguments.numbers, groups.numbers),
          .addresses = integers(arguments.addresses, groups.addresses),
          .pitches = integers(arguments.pitches, groups.pitches),
          .report = arguments.report,
          .beta = {arguments.beta.address(), arguments.beta.value()},
          .groups = groups.count,
          .patch_m = static_cast<u32>(step.producer.tile_m * step.producer.cluster_m),
          .patch_n = static_cast<u32>(step.producer.tile_n * step.producer.cluster_n),
          .input_bytes = size_of(list.problem.a.dtype),
          .output_bytes = size_of(list.problem.d.dtype),
          .grouped = groups.form,
          .counting = groups.counting,
          .keeps_empty = groups.keeps_empty,
          .separate_c = groups.addresses.columns == 4};
}

HopperParams hopper_params(const StepList& list, const Step& step, const Arguments& arguments, Launcher& launcher) {
  HopperParams params{};
  params.product = product_params(step, arguments);
  params.groups = group_table(list, step, arguments);
  if (step.kernel.grouped == Grouped::list) return params;
  params.d_batch_step = step.d.matrix.batch_stride == 0 ? 0 : 1;
  params.hints = step.hints;
  params.b_box_lines = box_lines(step, Side::b);
  params.a_batch = encode_input(step, Side::a, arguments, launcher, params.a);
  params.b_batch = encode_input(step, Side::b, arguments, launcher, params.b);
  if (step.kernel.epilogue.d_aligned) {
    const TileShape piece = piece_shape(step.kernel);
    TensorMapSpec spec = map_spec(arguments.d, step.d.matrix, piece, piece.lines);
    spec.ragged = step.kernel.flexible();
    params.d = launcher.encode(spec);
  }
  return params;
}

MultistageParams multistage_params(const StepList& list, const Step& step, const Arguments& arguments) {
  return {input_param(step.a, arguments), input_param(step.b, arguments),
          static_cast<u32>(step.a.value().matrix.columns), product_params(step, arguments),
          group_table(list, step, arguments)};
}

ReduceParams reduce_params(const Step& step, const Arguments& arguments) {
  const KernelConfig& producer = step.producer;
  return {product_params(step, arguments), producer, Divisor(producer.tile_n / 8),
          Divisor(producer.tile_m / 16 * (producer.tile_n / 8)), Divisor(producer.cluster_m * producer.cluster_n)};
}

RepackParams repack_params(const Step& step, const Arguments& arguments) {
  const Matrix& source = step.a.value().matrix;
  const RepackTiling tiling = repack_tiling(source, step.kernel.swap_ab);
  return {.source = input_param(step.a, arguments),
          .target = in_workspace(step.d.offset, arguments),
          .target_pitch = step.d.matrix.row_stride,
          .target_batch_stride = step.d.matrix.batch_stride,
          .rows = static_cast<u32>(source.rows),
          .columns = static_cast<u32>(source.columns),
          .word_bits = tiling.word_bits,
          .tiles = static_cast<int>(tiling.tiles),
          .tiles_across = Divisor(static_cast<int>(tiling.across)),
          .tiles_down = Divisor(static_cast<int>(tiling.down))};
}

template <class Params>
void launch_with(const Step& step, const Params& params, Launcher& launcher) {
  alignas(64) const Params aligned = params;
  launcher.launch(step, &aligned, sizeof(aligned));
}

}  // namespace

const std::byte* address_of(const Operand& operand, const Arguments& arguments) {
  const std::array<const void*, 6> bases{arguments.a,    arguments.b, arguments.c,
                                         arguments.bias, arguments.d, arguments.workspace};
  return static_cast<const std::byte*>(bases.at(static_cast<std::size_t>(operand.buffer))) + operand.offset;
}

void launch_steps(const StepList& steps, const Arguments& arguments, Launcher& launcher) {
  for (const Step& step : steps.steps) {
    switch (step.kernel.family) {
      case Family::cooperative:
      case Family::pingpong:
        launch_with(step, hopper_params(steps, step, arguments, launcher), launcher);
        break;
      case Family::multistage:
        launch_with(step, multistage_params(steps, step, arguments), launcher);
        break;
      case Family::repack:
        launch_with(step, repack_params(step, arguments), launcher);
        break;
      case Family::table:
        launch_with(step, table_params(steps, step, arguments), launcher);
        break;
      case Family::reduce:
        launch_with(step, reduce_params(step, arguments), launcher);
        break;
    }
  }
}

}  // namespace raddle::detail
