
#include <fmt/format.h>

#include "kernels/gemm_sm90/host.hpp"
#include "kernels/packed/host.hpp"

namespace raddle::detail {
namespace {

/// See kernels/lib/arch/wgmma_operands.cuh. Any kernel may pin a single fragment, which is a width of 8.
std::string wgmma_widths(const KernelConfig& config) {
  std::string list = "#define RADDLE_EACH_WIDTH(X)";
  const int least = config.promotes ? 8 : config.width_for(0);  // a promoted tile comes in chunks
  for (int width = 8; width <= config.tile_n; width = std::max(width + 8, least)) {
    list += fmt::format(" X({}", width);
    for (int operand = 0; operand < 7; ++operand) list += fmt::format(", {}", width / 2 + operand);
    list += ")";
  }
  return list;
}

/// For boxes of one slab of `shape`, with `lines` of its lines.
TensorMapSpec map_spec(const Matrix& oriented, const TileShape& shape, int lines) {
  const Matrix matrix = shape.rows_are_lines ? oriented : oriented.transposed();
  const auto unsigned_of = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  // An axis of one element has a stride of 0 here, which the driver does not take.
  const auto stride = [&](std::int64_t elements) {
    return elements == 0 ? 16 : unsigned_of(elements * size_of(matrix.dtype));
  };
  return {.dtype = matrix.dtype,
          .extents = {unsigned_of(matrix.columns), unsigned_of(matrix.rows),
                      matrix.batch_stride == 0 ? 1 : unsigned_of(matrix.batch)},
          .stride_bytes = {stride(matrix.row_stride), stride(matrix.batch_stride)},
          .box = {static_cast<std::uint32_t>(shape.slab_length()), static_cast<std::uint32_t>(lines), 1},
          .swizzle_bytes = shape.width() == 16 ? 0 : shape.width()};
}

int box_lines(const GemmLaunch& gemm, Side side) {
  const KernelConfig& kernel = gemm.kernel;
  const int sharers = multicast_count(kernel, side);
  if (side == kernel.token_side() && kernel.grouped == Grouped::m_grouped) return token_box_lines(kernel);
  if (side != kernel.token_side() && kernel.epilogue.gate.pairs_halves() && operand_shape(kernel, side).rows_are_lines)
    return gate_run(side);
  if (side == Side::a || !kernel.dynamic_n()) return operand_shape(kernel, side).lines / sharers;
  return ceil_div(gemm.schedule.columns.widest(), 8 * sharers) * 8;
}

bool is_packed(const KernelConfig& kernel, Side side) { return kernel.decodes() && side == Side::a; }

/// The lines inside the operand of the last tile's box that crosses its edge, if that gets a map of its own.
int edge_lines(const GemmLaunch& gemm, Side side) {
  const KernelConfig& kernel = gemm.kernel;
  if (!trims_boxes(kernel) || !operand_shape(kernel, side).rows_are_lines ||
      is_two_matrices(kernel, kernel.epilogue.gate, side) || is_packed(kernel, side))
    return 0;
  const bool dynamic_n = side == Side::b && kernel.dynamic_n();
  const std::int64_t extent = side == Side::a ? gemm.d.matrix.rows : gemm.d.matrix.columns;
  return static_cast<int>((dynamic_n ? gemm.schedule.columns.last_width() : extent) % box_lines(gemm, side));
}

/// The first matrix of an operand that is two.
PlacedMatrix input_of(const GemmLaunch& gemm, const GemmPlaces& places, Side side) {
  PlacedMatrix input = places.of(side == Side::a ? gemm.a : gemm.b);
  if (is_two_matrices(gemm.kernel, gemm.kernel.epilogue.gate, side)) input.matrix.rows /= 2;
  return input;
}

BatchIndex bind_input(Bindings& launch, const TensorMap& field, const GemmLaunch& gemm, const GemmPlaces& places,
                      Side side, int lines) {
  const PlacedMatrix input = input_of(gemm, places, side);
  // A tensor map cannot be empty. In its place is one with a single matrix, near D, and every load asks for the second.
  const bool empty = input.matrix.empty();
  TensorMapSpec spec =
      map_spec(empty ? Matrix{input.matrix.dtype, 1, 1} : input.matrix, operand_shape(gemm.kernel, side), lines);
  spec.round_to_tf32 = gemm.kernel.tf32 && !empty;
  spec.ragged = gemm.kernel.grouped == Grouped::k_grouped && !gemm.kernel.pads_groups();
  launch.bind(field, empty ? places[Buffer::d] : input.place, spec);
  const int parts = gemm.kernel.parts(side);
  const bool shared = input.matrix.batch_stride == 0 || input.matrix.batch == parts;
  return empty ? BatchIndex{parts, 0} : BatchIndex{0, shared ? 0 : parts};
}

void bind_weight(Bindings& launch, const TensorMap& codes, const TensorMap& records, const PlacedWeight& weight,
                 const KernelConfig& kernel) {
  const PackedSections sections = sections_of(weight.layout);
  const PackedTile tile = packed_tile(kernel, kernel.epilogue.gate.pairs_halves());
  const auto spec = [&](std::uint64_t line_bytes, std::uint64_t lines, int box_lines) {
    return TensorMapSpec{.dtype = DType::i32,
                         .extents = {line_bytes / 4, lines, static_cast<std::uint64_t>(sections.all_panels())},
                         .stride_bytes = {line_bytes, lines * line_bytes},
                         .box = {static_cast<std::uint32_t>(line_bytes / 4), static_cast<std::uint32_t>(box_lines),
                                 static_cast<std::uint32_t>(tile.run_panels())}};
  };
  launch.bind(codes, weight.place,
              spec(kCodeLineBytes, static_cast<std::uint64_t>(sections.unit(1, 0) / kCodeLineBytes),
                   tile.code_bytes() / kCodeLineBytes));
  launch.bind(records, weight.place + sections.record(0, 0),
              spec(static_cast<std::uint64_t>(sections.record_bytes()), static_cast<std::uint64_t>(sections.groups),
                   tile.records()));
  launch.allow(weight.place, weight.bytes().matrix, Access::read);
}

void bind_fusion(Bindings& launch, auto& params, const GemmLaunch& gemm, GemmPlaces places, const Fusion& fusion) {
  if (fusion.gate) bind_gate(launch, params.gate, *fusion.gate);
  const Side side = gemm.kernel.epilogue.feature_side();
  if (is_two_matrices(gemm.kernel, gemm.kernel.epilogue.gate, side) && !is_packed(gemm.kernel, side)) {
    places[Buffer::b] = fusion.up;
    bind_input(launch, side == Side::a ? params.a_other : params.b_other, gemm, places, side, box_lines(gemm, side));
    launch.allow(fusion.up, input_of(gemm, places, side).matrix, Access::read);
  }
  if (const std::optional<ExponentialOperands>& operands = fusion.exponentials) {
    launch.bind(params.exponentials.references, operands->references);
    launch.bind(params.exponentials.targets, operands->targets);
    launch.bind(params.exponentials.partials, operands->partials);
    launch.bind(params.exponentials.scale, operands->scale);
    launch.bind(params.exponentials.cap, operands->cap);
  }
}

void bind_second_product(Bindings& launch, HopperParams& params, const GemmLaunch& gemm, const SecondFactors& factors) {
  const PlacedMatrix weights = factors.b.transposed();
  for (const Side side : {Side::a, Side::b}) {
    const PlacedMatrix& input = side == Side::a ? weights : factors.a;
    launch.bind(side == Side::a ? params.a_other : params.b_other, input.place,
                map_spec(input.matrix, operand_shape(gemm.kernel, side), box_lines(gemm, side)));
    launch.allow(input.place, input.matrix, Access::read);
  }
  const std::int64_t k_blocks = ceil_div<std::int64_t>(gemm.a.matrix.columns, gemm.kernel.tile_k);
  params.second = {static_cast<int>(k_blocks), weights.matrix.batch_stride == 0 ? 0 : 1};
  params.gemm.groups.k = static_cast<u32>(k_blocks * gemm.kernel.tile_k + weights.matrix.columns);
}

/// All but packed weights.
void bind_plain_parts(Bindings& launch, auto& params, const GemmLaunch& gemm, const GemmPlaces& places,
                      const Fusion& fusion) {
  bind_epilogue(launch, params.gemm, gemm, places);
  if (gemm.kernel.grouped == Grouped::pointer_array) return;
  params.d_batch_step = gemm.d.matrix.batch_stride == 0 ? 0 : 1;
  params.hints = gemm.hints;
  params.k = static_cast<u32>(gemm.a.matrix.columns);
  params.b_box_lines = box_lines(gemm, Side::b);
  params.a_edge_lines = edge_lines(gemm, Side::a);
  params.b_edge_lines = edge_lines(gemm, Side::b);
  if (!gemm.kernel.decodes())
    params.a_batch = bind_input(launch, params.a, gemm, places, Side::a, box_lines(gemm, Side::a));
  params.b_batch = bind_input(launch, params.b, gemm, places, Side::b, params.b_box_lines);
  if (params.a_edge_lines != 0) bind_input(launch, params.a_other, gemm, places, Side::a, params.a_edge_lines);
  if (params.b_edge_lines != 0) bind_input(launch, params.b_other, gemm, places, Side::b, params.b_edge_lines);
  if (const StoreConfig store = hopper_config(gemm.kernel).store; store.uses_tma()) {
    Matrix d = gemm.d.matrix;
    if (store.exponentiates()) {
      d.columns = round_up<std::int64_t>(d.columns, 16 / size_of(d.dtype));
      launch.allow(places[Buffer::d], d, Access::read_write);
    }
    TensorMapSpec spec = map_spec(d, store.subtile(), store.subtile().lines);
    spec.ragged = gemm.kernel.dynamic_n() || gemm.kernel.tokens_along_m();
    launch.bind(params.d, places[Buffer::d], spec);
  }

  for (const Side side : {Side::a, Side::b}) {
    const PlacedMatrix input = input_of(gemm, places, side);
    if (fusion.tokens && side == gemm.kernel.token_side()) {
      launch.bind(params.tokens, *fusion.tokens);
      launch.bind(params.token_of_row, fusion.token_of_row);
    } else if (!is_packed(gemm.kernel, side)) {
      launch.allow(input.place, input.matrix, Access::read);
    }
  }
  bind_fusion(launch, params, gemm, places, fusion);
}

}  // namespace

Resources hopper_resources(const KernelConfig& config) {
  const HopperConfig parts = hopper_config(config);
  // Consumers that ask for more registers than the block was launched with would wait for ever.
  const int registers = config.consumers() * parts.consumer_registers + parts.producer.registers;
  return {parts.threads, parts.shared_bytes, parts.blocks_per_sm,
          parts.producer.registers != 0 ? ceil_div(registers, config.consumers() + 1) : 0};
}

const Kernel& hopper_kernel(const KernelConfig& config) {
  return gemm_kernel(config, {.resources = hopper_resources(config),
                              .header = "kernels/gemm_sm90/kernel.cuh",
                              .body = "hopper_gemm<kConfig>(params)",
                              .params = config.decodes()      ? "DecodingHopperParams"
                                        : config.splits_f32() ? "SplittingHopperParams"
                                                              : "HopperParams",
                              .macros = wgmma_widths(config)});
}

void bind_hopper(LaunchBuilder<HopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const Fusion& fusion) {
  bind_plain_parts(launch, launch.params, gemm, places, fusion);
  if (fusion.second) bind_second_product(launch, launch.params, gemm, *fusion.second);
}

void bind_hopper(LaunchBuilder<SplittingHopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const GemmPlaces& unsplit) {
  bind_plain_parts(launch, launch.params, gemm, places, {});
  launch.bind(launch.params.unsplit_a, unsplit.of(gemm.unsplit_a));
  launch.bind(launch.params.unsplit_b, unsplit.of(gemm.unsplit_b));
}

void bind_hopper(LaunchBuilder<DecodingHopperParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places,
                 const Fusion& fusion) {
  DecodingHopperParams& params = launch.params;
  const PackedLayout& layout = gemm.packed.value();
  bind_plain_parts(launch, params, gemm, places, fusion);
  bind_weight(launch, params.a, params.records, {places[Buffer::b], layout}, gemm.kernel);
  if (is_two_matrices(gemm.kernel, gemm.kernel.epilogue.gate, Side::a))
    bind_weight(launch, params.a_other, params.other_records, {fusion.up, layout}, gemm.kernel);
  params.group_size = sections_of(layout).group_size;
  params.panels = sections_of(layout).panels;
}

}  // namespace raddle::detail
