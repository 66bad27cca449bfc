#include "cli/input/workload.hpp"

#include <algorithm>

#include "cli/input/groups.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// The sum of count(M, N, K) over the matrices of the batch, or over the groups.
template <class Count>
double total(const Workload& workload, const Count& count) {
  const auto of = [&count](const Shape& shape) {
    return count(static_cast<double>(shape.m), static_cast<double>(shape.n), static_cast<double>(shape.k));
  };
  if (!workload.grouped()) return static_cast<double>(workload.batch) * of({workload.m, workload.n, workload.k});
  double sum = 0;
  for (const Shape& shape : workload.groups) sum += of(shape);
  return sum;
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

ValidCall<LinearPass> linear_call(const Views& views, const Options& options) {
  std::optional<ConstView> bias = views.epilogue.bias;
  if (bias && !views.table) bias = ConstView(bias->data, bias->dtype, {bias->shape[1]}, {1}, bias->device);
  return validate_linear(false, views.a, views.weight.value(), views.d, bias, options, views.table);
}

std::optional<PackedLayout> weight_layout(const Workload& workload) {
  if (!workload.packing) return std::nullopt;
  return layout_of(*workload.packing, workload.a.type, workload.grouped() ? std::ssize(workload.groups) : 1, workload.n,
                   workload.k);
}

std::pair<std::int64_t, std::int64_t> packed_strides(Order order, std::int64_t rows, std::int64_t columns) {
  return {order == Order::row ? columns : 1, order == Order::row ? 1 : rows};
}

View packed(const Tensor& tensor, std::optional<std::int64_t> batch, std::int64_t rows, std::int64_t columns,
            Device device) {
  const auto [row_stride, column_stride] = packed_strides(tensor.order, rows, columns);
  if (!batch) return {nullptr, tensor.type, {rows, columns}, {row_stride, column_stride}, device};
  return {nullptr, tensor.type, {*batch, rows, columns}, {rows * columns, row_stride, column_stride}, device};
}

void check_size(const Workload& workload) {
  if (total(workload, [](double m, double n, double k) { return std::max({m * k, k * n, m * n}); }) > 0x1p56) {
    throw UsageError("{} is too large: an operand may have at most 2^56 elements", shape_text(workload));
  }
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

std::int64_t element_count(const ConstView& view) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < static_cast<std::size_t>(view.rank); ++axis) count *= view.shape[axis];
  return count;
}

double flop_count(const Workload& workload) {
  return total(workload, [](double m, double n, double k) { return 2 * (k + 1) * m * n; });
}

double byte_count(const Workload& workload) {
  const int output_bytes = workload.c ? 2 * size_of(workload.c->type) : size_of(workload.d.type);
  const std::optional<PackedLayout> layout = weight_layout(workload);
  return total(workload, [&](double m, double n, double k) {
    if (workload.grouped() && m * n == 0) return 0.0;
    const double b_bytes =
        layout ? weight_bytes(*layout) / static_cast<double>(layout->matrices) : size_of(workload.b.type) * k * n;
    return size_of(workload.a.type) * m * k + b_bytes + output_bytes * m * n;
  });
}

double teraflops(const Workload& workload, double microseconds) {
  return 2e-6 * total(workload, [](double m, double n, double k) { return m * n * k; }) / microseconds;
}

double gigabytes_a_second(const Workload& workload, double microseconds) {
  return byte_count(workload) / microseconds / 1e3;
}

std::string input_type_text(const Workload& workload) {
  if (is_fp8(workload.a.type)) return std::string(name_of(workload.a.type));
  const std::string text = tensor_text(workload.a, workload.tf32);
  return text.substr(0, text.find(':'));
}

std::string recipe_text(const Workload& workload) {
  return std::string(workload.fp8.recipe ? name_of(*workload.fp8.recipe) : "none");
}

const char* order_name(Order order) { return order == Order::row ? "row" : "column"; }

std::string tensor_text(const Tensor& tensor, bool tf32) {
  std::string_view type = tf32 ? "tf32" : name_of(tensor.type);
  // Scripts that read cutlass_profiler's files expect its names for the integers and for fp8.
  if (tensor.type == DType::i8) type = "s8";
  if (tensor.type == DType::i32) type = "s32";
  if (is_fp8(tensor.type)) type = tensor.type == DType::e4m3 ? "fe4m3" : "fe5m2";
  return fmt::format("{}:{}", type, order_name(tensor.order));
}

std::string b_text(const Workload& workload) {
  if (!workload.packing) return tensor_text(workload.b, workload.tf32);
  return fmt::format("{}:{}", name_of(workload.packing->format), order_name(workload.b.order));
}

std::string shape_text(const Workload& workload) {
  const std::string shape = fmt::format("{}x{}x{}", workload.m, workload.n, workload.k);
  if (workload.grouped()) {
    const std::size_t count = workload.groups.size();
    const char* kind = workload.form == Form::depth    ? "of K in"
                       : workload.form == Form::masked ? "masked in"
                                                       : "of rows in";
    return fmt::format("{} group{} {} {}", count, count == 1 ? "" : "s",
                       workload.form == Form::list ? "in a list, up to" : kind, shape);
  }
  return workload.batch == 1 ? shape : fmt::format("{}x{}", shape, workload.batch);
}

}  // namespace raddle::detail::cli
