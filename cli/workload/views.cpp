#include "cli/workload/views.hpp"

#include "raddle/copy.hpp"

namespace raddle::detail::cli {
namespace {

// A list's table has a row for each GEMM: M, N and K, then the addresses and the leading dimensions of A, B, D and C.
constexpr i64 kFirstAddress = 3;
constexpr i64 kFirstLd = 7;
constexpr i64 kListColumns = 11;

/// Of rank 2 if there is no batch.
View packed(const Tensor& tensor, i64 rows, i64 columns, std::optional<i64> batch = {}) {
  const auto [down, across] = tensor.order == Order::row ? std::pair(columns, i64{1}) : std::pair(i64{1}, rows);
  if (!batch) return {nullptr, tensor.type, {rows, columns}, {down, across}, {}};
  return {nullptr, tensor.type, {*batch, rows, columns}, {rows * columns, down, across}, {}};
}

void check_groups(const Workload& gemm) {
  const auto refuse_type = [](bool is_wrong, const std::string& message) {
    if (is_wrong) throw Error(Error::Kind::unsupported_type, message);
  };
  refuse_type(gemm.tf32, "the inputs are tf32, but those of a grouped GEMM must be f16, bf16, f32 or fp8");
  refuse_type(gemm.bias && gemm.bias->order != Order::row, "--bias is a column, but a grouped GEMM's must be a row");
  if (gemm.form != Form::list) return;
  const std::string list = "groups that share neither N and K nor M and N run as a list, ";
  refuse_type(gemm.data.distribution.kind == Distribution::Kind::identity, list + "whose --dist cannot be identity");
  refuse_type(gemm.bias.has_value(), list + "which has no --bias");
  refuse_type(gemm.b.type != gemm.a.type, list + "whose --A and --B must have one type");
  refuse_type(gemm.d.order != Order::row, list + "whose --D must be row-major");
  refuse_type(gemm.c.value_or(gemm.d) != gemm.d, list + "whose --C must be like its --D");
}

View whole_operand(const Workload& gemm, const Tensor& tensor, Size rows, Size columns) {
  if (gemm.form == Form::list) {
    i64 elements = 0;
    for (const Shape& shape : gemm.groups) elements += round_up(shape.*rows * shape.*columns, kListAlignment);
    return packed(tensor, 1, elements);
  }
  // It has a matrix for each group unless the groups divide one of its axes.
  const Size divided = gemm.form == Form::rows ? &Shape::m : gemm.form == Form::depth ? &Shape::k : nullptr;
  const bool is_one = gemm.grouped() ? rows == divided || columns == divided : gemm.batch == 1;
  const Shape whole{gemm.m, gemm.n, gemm.k};
  return packed(tensor, whole.*rows, whole.*columns, is_one ? std::nullopt : std::optional(gemm.matrices()));
}

/// Neighbouring rows of A, and columns of B, have neighbouring scales.
std::pair<View, View> scales_of(const Workload& gemm) {
  const Tensor a{DType::f32, Order::column};
  const Tensor b{DType::f32, Order::row};
  if (gemm.fp8.recipe == Recipe::tensor) return {packed(a, 1, 1), packed(b, 1, 1)};
  const bool divides_k = gemm.form == Form::depth;
  const i64 k = divides_k ? padded_extent(gemm.k, gemm.matrices()) : gemm.k;
  const i64 depth = gemm.fp8.has_blocks() ? ceil_div<i64>(k, kScaleBlock) : 1;
  const i64 width = gemm.fp8.recipe == Recipe::block ? ceil_div<i64>(gemm.n, kScaleBlock) : gemm.n;
  // Each matrix has its own, unless the groups divide an axis of the scales.
  const bool are_shared = gemm.matrices() == 1 || (divides_k && gemm.fp8.has_blocks());
  const auto batch = are_shared ? std::nullopt : std::optional(gemm.matrices());
  return {packed(a, gemm.m, depth, gemm.form == Form::rows ? std::nullopt : batch), packed(b, depth, width, batch)};
}

GemmList list_of(const Workload& list, const View& table) {
  const auto columns = [&](i64 first, i64 count) {
    const i64* const data = table.data == nullptr ? nullptr : static_cast<const i64*>(table.data) + first;
    return ConstView(data, DType::i64, {table.shape[0], count}, {kListColumns, 1}, table.device);
  };
  const i64 operands = list.c ? 4 : 3;
  return {.shapes = columns(0, 3),
          .addresses = columns(kFirstAddress, operands),
          .pitches = columns(kFirstLd, operands),
          .input = list.a.type,
          .output = list.d.type,
          .a_column_major = list.a.order == Order::column,
          .b_column_major = list.b.order == Order::column,
          .alpha = list.alpha,
          .beta = list.beta,
          .activation = list.activation};
}

/// Hands `use` the library's checked call.
auto with_call(const Workload& gemm, const Placer& place, Options options, const auto& use) {
  const CallName name(call_name(gemm));
  options.allow_tf32 = gemm.tf32;
  options.fast_accum = gemm.fp8.fast_accum;
  auto [a, b, d, epilogue, table, weight] = views_of(gemm, place);
  if (auto& bias = epilogue.bias; weight) {
    if (bias && !table) bias = ConstView(bias->data, bias->dtype, {gemm.n}, {1}, bias->device);
    return use(validate_linear(false, a, *weight, d, bias, options, table), options);
  }
  if (gemm.form == Form::list) return use(validate_list(list_of(gemm, *table), options), options);
  if (table) return use(validate_groups(a, b, d, {.numbers = *table, .padded = false}, epilogue, options), options);
  return use(validate(a, b, d, epilogue, options), options);
}

}  // namespace

Views views_of(const Workload& gemm, const Placer& place) {
  if (gemm.grouped()) check_groups(gemm);
  Views views{place({"A", Content::tokens, whole_operand(gemm, gemm.a, &Shape::m, &Shape::k)}),
              place({"B", Content::weights, whole_operand(gemm, gemm.b, &Shape::k, &Shape::n)}),
              place({"D", Content::result, whole_operand(gemm, gemm.d, &Shape::m, &Shape::n)}),
              {.alpha = gemm.alpha, .beta = gemm.beta, .activation = gemm.activation}};
  Epilogue& epilogue = views.epilogue;
  epilogue.output_scale = gemm.fp8.output_scale;
  if (gemm.c) epilogue.c = place({"C", Content::tokens, whole_operand(gemm, *gemm.c, &Shape::m, &Shape::n)});
  if (gemm.bias) {
    const View row = packed(*gemm.bias, gemm.grouped() ? gemm.matrices() : 1, gemm.n);
    epilogue.bias =
        place({"bias", Content::weights, gemm.bias->order == Order::row ? row : packed(*gemm.bias, gemm.m, 1)});
  }
  if (gemm.fp8.recipe) {
    const auto [a, b] = scales_of(gemm);
    epilogue.scales = {*gemm.fp8.recipe, place({"scales", Content::scales, a}), place({"scales", Content::scales, b})};
  }
  if (gemm.fp8.amax) {
    static float stand_in = 0;  // a null pointer would ask for no amax
    void* const amax = place({"amax", Content::result, packed({DType::f32}, 1, 1)}).data;
    epilogue.amax = amax == nullptr ? &stand_in : static_cast<float*>(amax);
  }
  if (gemm.grouped()) {
    const View sizes(nullptr, DType::i64, {gemm.matrices()}, {1}, {});
    const View rows = packed({DType::i64}, gemm.matrices(), kListColumns);
    views.table = place({"table", Content::indices, gemm.form == Form::list ? rows : sizes});
  }
  if (gemm.packing) {
    const View bytes = place({"weight", Content::weights, {}, 0, weight_layout(gemm)});
    views.weight = {bytes.data, weight_layout(gemm), bytes.device};
  }
  return views;
}

Views take_gemm(const Workload& list, Views& rest, const Shape& shape) {
  const auto take = [](auto& whole, const Tensor& tensor, i64 rows, i64 columns) {
    View matrix = packed(tensor, rows, columns);
    matrix.data = const_cast<void*>(whole.data);
    whole.data = static_cast<u8*>(matrix.data) + round_up(rows * columns, kListAlignment) * size_of(tensor.type);
    return matrix;
  };
  Views gemm{take(rest.a, list.a, shape.m, shape.k), take(rest.b, list.b, shape.k, shape.n),
             take(rest.d, list.d, shape.m, shape.n)};
  if (list.c) gemm.epilogue.c = take(*rest.epilogue.c, list.d, shape.m, shape.n);
  return gemm;
}

std::vector<i64> table_contents(const Workload& gemm, Views views) {
  const auto address = [](const ConstView& view) { return reinterpret_cast<i64>(view.data); };
  std::vector<i64> table;
  for (const auto& [m, n, k] : gemm.groups) {
    table.push_back(gemm.form == Form::depth ? k : m);
    if (gemm.form != Form::list) continue;
    const Views own = take_gemm(gemm, views, {m, n, k});
    table.insert(table.end(),
                 {n, k, address(own.a), address(own.b), address(own.d), address(own.epilogue.c.value_or(own.d)),
                  gemm.a.order == Order::row ? k : m, gemm.b.order == Order::row ? n : k, n, n});
  }
  return table;
}

Problem problem_of(const Workload& gemm, const Gpu* gpu) {
  return with_call(gemm, without_memory, {}, [gpu]<class Op>(const ValidCall<Op>& call, const Options&) {
    if constexpr (std::is_same_v<Op, Problem>) {
      return call.op;
    } else {
      PlanBuilder unused(gpu, {});
      return gemm_of(unused, call.op).problem;
    }
  });
}

LayerSketch sketch_of(const Workload& layer) {
  LayerSketch sketch{layer.operation->layer, layer.m, layer.k, layer.n, layer.experts, layer.top_k, layer.a.type};
  sketch.recipe = layer.fp8.recipe;
  sketch.transposed = layer.b.order == Order::row;
  sketch.wants_x = sketch.wants_weights = layer.trains;
  if (layer.bias) sketch.bias = layer.bias->type;
  if (layer.packing) sketch.packing = std::bind_front(&Packing::layout, *layer.packing, layer.a.type);
  if (is_fp8(layer.b.type)) sketch.fp8_weights = layer.b.type;
  return sketch;
}

void call_on(const Workload& workload, const Placer& place, const Options& options) {
  if (workload.is_layer()) return call_layer(sketch_of(workload), place, options);
  if (workload.is_gemm()) {
    return with_call(workload, place, options, [](auto call, const Options& all) { run(std::move(call), all); });
  }
  const View source = place({"the source", Content::tokens, packed(workload.a, workload.m, workload.n)});
  const bool transposes = workload.operation == &kTranspose;
  const auto [rows, columns] = transposes ? std::pair(workload.n, workload.m) : std::pair(workload.m, workload.n);
  const View target = place({"the target", Content::result, packed(workload.d, rows, columns)});
  if (transposes) return raddle::transpose(source, target, options);
  if (workload.operation == &kPlainCopy) return raddle::copy(source, target, options);
  // As a GEMM's: the scales of neighbouring lines are neighbours.
  const Tensor scale{DType::f32, workload.block.rows == 1 ? Order::column : Order::row};
  const auto [down, across] = scale_counts(workload);
  quantize(source, {target, place({"the scales", Content::result, packed(scale, down, across)}), workload.block},
           options);
}

}  // namespace raddle::detail::cli
