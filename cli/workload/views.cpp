#include "cli/workload/views.hpp"

#include "raddle/copy.hpp"

namespace raddle::detail::cli {
namespace {

// A list's table has a row for each GEMM: M, N and K, then the addresses and the leading dimensions of A, B, D and C.
constexpr i64 kFirstAddress = 3;
constexpr i64 kFirstLd = 7;
constexpr i64 kListColumns = 11;

i64 padded(i64 rows, i64 columns) { return round_up(rows * columns, kListAlignment); }

/// From element (`row`, `column`) onwards of a packed matrix that starts at `offset`.
Place place_in(const Tensor& tensor, i64 rows, i64 columns, i64 offset, i64 row = 0, i64 column = 0) {
  const auto strides = packed(tensor, {}, rows, columns).strides;
  return {offset + row * strides[0] + column * strides[1], strides[0], strides[1]};
}

void check_form(const Workload& workload) {
  const auto refuse = [](const std::string& message) { throw Error(Error::Kind::unsupported_type, message); };
  if (workload.tf32) refuse("the inputs are tf32, but those of a grouped product must be f16, bf16, f32 or fp8");
  if (workload.bias && workload.bias->order != Order::row) {
    refuse("--bias is a column, but that of a grouped product must be a row");
  }
  if (workload.form != Form::list) return;
  const std::string list = "groups that share neither N and K nor M and N run as a list, ";
  if (workload.data.distribution.kind == Distribution::Kind::identity) refuse(list + "whose --dist cannot be identity");
  if (workload.bias) refuse(list + "which has no --bias");
  if (workload.b.type != workload.a.type) refuse(list + "whose --A and --B must have one type");
  if (workload.d.order != Order::row) refuse(list + "whose --D must be row-major");
  if (workload.c && (workload.c->order != Order::row || workload.c->type != workload.d.type)) {
    refuse(list + "whose --C must be like its --D");
  }
}

Views grouped_views(const Workload& workload, Device device) {
  check_form(workload);
  const auto count = static_cast<i64>(workload.groups.size());
  const bool list = workload.form == Form::list;
  const Shape whole{workload.m, workload.n, workload.k};
  // An operand has a matrix for each group unless the groups divide one of its axes.
  i64 Shape::*const divided = workload.form == Form::rows    ? &Shape::m
                              : workload.form == Form::depth ? &Shape::k
                                                             : nullptr;
  const auto operand = [&](const Tensor& tensor, i64 Shape::*rows, i64 Shape::*columns) -> View {
    if (!list) {
      const auto batch = rows == divided || columns == divided ? std::nullopt : std::optional(count);
      return packed(tensor, batch, whole.*rows, whole.*columns, device);
    }
    i64 elements = 0;
    for (const Shape& shape : workload.groups) elements += padded(shape.*rows, shape.*columns);
    return {nullptr, tensor.type, {elements}, {1}, device};
  };

  Views views{operand(workload.a, &Shape::m, &Shape::k),
              operand(workload.b, &Shape::k, &Shape::n),
              operand(workload.d, &Shape::m, &Shape::n),
              {.alpha = workload.alpha, .beta = workload.beta, .activation = workload.activation}};
  if (workload.c) views.epilogue.c = operand(*workload.c, &Shape::m, &Shape::n);
  if (workload.bias) views.epilogue.bias = packed(*workload.bias, std::nullopt, count, workload.n, device);
  views.table = list ? row_major<const void>(nullptr, DType::i64, count, kListColumns, device)
                     : ConstView(nullptr, DType::i64, {count}, {1}, device);
  return views;
}

Views dense_views(const Workload& workload, Device device) {
  const auto batch = workload.batch == 1 ? std::nullopt : std::optional(workload.batch);
  Views views{packed(workload.a, batch, workload.m, workload.k, device),
              packed(workload.b, batch, workload.k, workload.n, device),
              packed(workload.d, batch, workload.m, workload.n, device),
              {.alpha = workload.alpha, .beta = workload.beta, .activation = workload.activation}};
  if (workload.c) views.epilogue.c = packed(*workload.c, batch, workload.m, workload.n, device);
  if (workload.bias) {
    const bool row = workload.bias->order == Order::row;
    views.epilogue.bias = packed(*workload.bias, std::nullopt, row ? 1 : workload.m, row ? workload.n : 1, device);
  }
  return views;
}

/// Neighbouring rows of A, and columns of B, have neighbouring scales.
std::optional<Scales> unbound_scales(const Workload& workload, Device device) {
  if (!workload.fp8.recipe) return std::nullopt;
  const Recipe recipe = *workload.fp8.recipe;
  const Tensor a{DType::f32, Order::column};
  const Tensor b{DType::f32, Order::row};
  if (recipe == Recipe::tensor) return Scales{recipe, packed(a, {}, 1, 1, device), packed(b, {}, 1, 1, device)};

  const bool blocks = workload.fp8.has_blocks();
  const bool divides_k = workload.form == Form::depth;
  const i64 matrices = workload.grouped() ? std::ssize(workload.groups) : workload.batch;
  const i64 k = divides_k ? padded_extent(workload.k, matrices) : workload.k;
  const i64 depth = blocks ? ceil_div<i64>(k, kScaleBlock) : 1;
  const i64 width = recipe == Recipe::block ? ceil_div<i64>(workload.n, kScaleBlock) : workload.n;
  // Each matrix has its own, unless the groups divide an axis of the scales.
  const auto batch = matrices == 1 || (divides_k && blocks) ? std::nullopt : std::optional(matrices);
  return Scales{recipe, packed(a, workload.form == Form::rows ? std::nullopt : batch, workload.m, depth, device),
                packed(b, batch, depth, width, device)};
}

}  // namespace

View packed(const Tensor& tensor, std::optional<i64> batch, i64 rows, i64 columns, Device device) {
  const i64 row_stride = tensor.order == Order::row ? columns : 1;
  const i64 column_stride = tensor.order == Order::row ? 1 : rows;
  if (!batch) return {nullptr, tensor.type, {rows, columns}, {row_stride, column_stride}, device};
  return {nullptr, tensor.type, {*batch, rows, columns}, {rows * columns, row_stride, column_stride}, device};
}

i64 element_count(const ConstView& view) {
  i64 count = 1;
  for (std::size_t axis = 0; axis < static_cast<std::size_t>(view.rank); ++axis) count *= view.shape[axis];
  return count;
}

Views unbound_views(const Workload& workload, Device device) {
  static float stand_in = 0;
  Views views = workload.grouped() ? grouped_views(workload, device) : dense_views(workload, device);
  if (const auto layout = weight_layout(workload)) views.weight = PackedWeight{nullptr, *layout, device};
  views.epilogue.scales = unbound_scales(workload, device);
  views.epilogue.output_scale = workload.fp8.output_scale;
  if (workload.fp8.amax) views.epilogue.amax = &stand_in;
  return views;
}

std::vector<Part> parts_of(const Workload& workload) {
  const i64 m = workload.m;
  const i64 n = workload.n;
  const i64 k = workload.k;
  const Tensor c = workload.c.value_or(workload.d);
  std::vector<Part> parts;
  i64 start = 0;  // along the axis that the groups divide
  i64 next_a = 0;
  i64 next_b = 0;
  i64 next_d = 0;
  for (const Shape& shape : workload.groups) {
    const auto group = static_cast<i64>(parts.size());
    const Place bias{group * n, 0, 1};
    if (workload.form == Form::rows) {
      parts.push_back({shape, place_in(workload.a, m, k, 0, start), place_in(workload.b, k, n, group * k * n),
                       place_in(c, m, n, 0, start), bias, place_in(workload.d, m, n, 0, start)});
      start += shape.m;
    } else if (workload.form == Form::masked) {
      parts.push_back({shape, place_in(workload.a, m, k, group * m * k), place_in(workload.b, k, n, group * k * n),
                       place_in(c, m, n, group * m * n), bias, place_in(workload.d, m, n, group * m * n)});
    } else if (workload.form == Form::depth) {
      parts.push_back({shape, place_in(workload.a, m, k, 0, 0, start), place_in(workload.b, k, n, 0, start),
                       place_in(c, m, n, group * m * n), bias, place_in(workload.d, m, n, group * m * n)});
      start += shape.k;
    } else {
      const Place d = place_in(workload.d, shape.m, shape.n, next_d);
      parts.push_back({shape, place_in(workload.a, shape.m, shape.k, next_a),
                       place_in(workload.b, shape.k, shape.n, next_b), d, Place{}, d});
      next_a += padded(shape.m, shape.k);
      next_b += padded(shape.k, shape.n);
      next_d += padded(shape.m, shape.n);
    }
  }
  return parts;
}

std::vector<i64> table_contents(const Workload& workload, const Views& views) {
  std::vector<i64> table;
  if (workload.form != Form::list) {
    for (const Shape& shape : workload.groups) table.push_back(workload.form == Form::depth ? shape.k : shape.m);
    return table;
  }
  const auto address = [](const ConstView& view, const Place& place) {
    return reinterpret_cast<i64>(view.data) + place.offset * size_of(view.dtype);
  };
  const auto ld = [](const Tensor& tensor, const Place& place) {
    return tensor.order == Order::row ? place.row_stride : place.column_stride;
  };
  const ConstView c = views.epilogue.c.value_or(views.d);
  for (const Part& part : parts_of(workload)) {
    table.insert(table.end(), {part.shape.m, part.shape.n, part.shape.k, address(views.a, part.a),
                               address(views.b, part.b), address(views.d, part.d), address(c, part.c),
                               ld(workload.a, part.a), ld(workload.b, part.b), part.d.row_stride, part.c.row_stride});
  }
  return table;
}

Groups groups_of(const Views& views) { return {.numbers = views.table.value(), .padded = false}; }

GemmList list_of(const Workload& workload, const Views& views) {
  const auto columns = [&views](i64 first, i64 count) {
    ConstView view = views.table.value();
    if (view.data != nullptr) view.data = static_cast<const i64*>(view.data) + first;
    view.shape[1] = count;
    return view;
  };
  const i64 operands = workload.c ? 4 : 3;
  return {.shapes = columns(0, 3),
          .addresses = columns(kFirstAddress, operands),
          .pitches = columns(kFirstLd, operands),
          .input = workload.a.type,
          .output = workload.d.type,
          .a_column_major = workload.a.order == Order::column,
          .b_column_major = workload.b.order == Order::column,
          .alpha = workload.alpha,
          .beta = workload.beta,
          .activation = workload.activation};
}

ValidCall<LinearPass> linear_call(const Views& views, const Options& options) {
  std::optional<ConstView> bias = views.epilogue.bias;
  if (bias && !views.table) bias = ConstView(bias->data, bias->dtype, {bias->shape[1]}, {1}, bias->device);
  return validate_linear(false, views.a, views.weight.value(), views.d, bias, options, views.table);
}

LayerSketch sketch_of(const Workload& layer) {
  LayerSketch sketch{.kind = layer.operation->layer,
                     .tokens = layer.m,
                     .hidden = layer.k,
                     .width = layer.n,
                     .experts = layer.experts,
                     .top_k = layer.top_k,
                     .type = layer.a.type,
                     .recipe = layer.fp8.recipe,
                     .transposed = layer.b.order == Order::row,
                     .wants_x = layer.trains,
                     .wants_weights = layer.trains};
  if (layer.bias) sketch.bias = layer.bias->type;
  if (layer.packing) sketch.packing = std::bind_front(&Packing::layout, *layer.packing, layer.a.type);
  if (is_fp8(layer.b.type)) sketch.fp8_weights = layer.b.type;
  return sketch;
}

void call_on(const Workload& workload, const Placer& place, const Options& options) {
  using Content = SketchedArray::Content;
  if (workload.is_layer()) return call_layer(sketch_of(workload), place, options);
  const View source = place({"the source", Content::tokens, packed(workload.a, {}, workload.m, workload.n)});
  const bool transposes = workload.operation == &kTranspose;
  const auto [rows, columns] = transposes ? std::pair(workload.n, workload.m) : std::pair(workload.m, workload.n);
  const View target = place({"the target", Content::result, packed(workload.d, {}, rows, columns)});
  if (transposes) return raddle::transpose(source, target, options);
  if (workload.operation == &kPlainCopy) return raddle::copy(source, target, options);
  // As a GEMM's: the scales of neighbouring lines are neighbours.
  const Tensor scale{DType::f32, workload.block.rows == 1 ? Order::column : Order::row};
  const auto [down, across] = scale_counts(workload);
  const View scales = place({"the scales", Content::result, packed(scale, {}, down, across)});
  quantize(source, {target, scales, workload.block}, options);
}

}  // namespace raddle::detail::cli
