#include "cli/workload/workload.hpp"

namespace raddle::detail::cli {
namespace {

/// The sum of count(M, N, K) over the matrices of the batch, or over the groups.
double total(const Workload& workload, const auto& count) {
  const auto of = [&count](const Shape& shape) {
    return count(static_cast<double>(shape.m), static_cast<double>(shape.n), static_cast<double>(shape.k));
  };
  if (!workload.grouped()) return static_cast<double>(workload.batch) * of({workload.m, workload.n, workload.k});
  double sum = 0;
  for (const Shape& shape : workload.groups) sum += of(shape);
  return sum;
}

/// Of one [N,K] matrix of B. A packed one has codes, scales and zero points, and its padding does not count.
double weight_bytes(const Workload& workload, double n, double k) {
  if (!workload.packing) return size_of(workload.b.type) * n * k;
  const PackedLayout layout = weight_layout(workload);
  const WeightCoding coding{layout.format, layout.scale_type};
  const i64 groups = ceil_div(layout.columns, layout.group_size);
  return n * static_cast<double>(ceil_div<i64>(layout.columns * coding.bits(), 8) +
                                 groups * (coding.scale_bytes() + (layout.has_zeros ? 1 : 0)) +
                                 (layout.has_global_scale ? size_of(DType::f32) : 0));
}

/// The matrices of N by K that a token passes through, in a layer or in one of its experts.
int matrices_of(const Workload& layer) { return layer.operation == &kExperts || layer.operation == &kMlp ? 3 : 1; }

/// How often a layer goes over its weights: for its output, for its input's gradient and for their own.
int passes_of(const Workload& layer) {
  const bool frozen = layer.packing || is_fp8(layer.b.type);
  return !layer.trains ? 1 : frozen ? 2 : 3;
}

double layer_bytes(const Workload& layer, double m, double n, double k) {
  const double outputs = layer.operation == &kLinear ? n : layer.operation == &kLoss ? 0 : k;
  const auto experts = static_cast<double>(std::min(layer.experts, layer.m * layer.top_k));
  return (layer.trains ? 2 : 1) * size_of(layer.a.type) * m * (k + outputs) +
         passes_of(layer) * matrices_of(layer) * experts * weight_bytes(layer, n, k);
}

double product_count(const Workload& workload) {
  return static_cast<double>(matrices_of(workload) * passes_of(workload) * workload.top_k) *
         total(workload, [](double m, double n, double k) { return m * n * k; });
}

}  // namespace

PackedLayout Packing::layout(DType type, i64 matrices, i64 rows, i64 columns) const {
  // As raddle.torch.quantize_weight chooses it: the largest that divides the columns, else all of them.
  constexpr i64 kLargest[] = {128, 0, 0, 32, 16, 64};  // in the order of WeightFormat
  i64 usual = kLargest[static_cast<int>(format)];
  while (usual >= 16 && columns % usual != 0) usual /= 2;
  if (usual < 16) usual = std::max<i64>(columns, 1);

  PackedLayout layout{format,
                      matrices,
                      rows,
                      columns,
                      group_size > 0 ? group_size : usual,
                      1,
                      ScaleType::f32,
                      has_zeros,
                      format == WeightFormat::nvfp4};
  if (format == WeightFormat::mxfp4) layout.scale_type = ScaleType::e8m0;
  if (format == WeightFormat::nvfp4) layout.scale_type = ScaleType::e4m3;
  if (format == WeightFormat::int4 && type == DType::f16) layout.scale_type = ScaleType::f16;
  if (format == WeightFormat::int4 && type == DType::bf16) layout.scale_type = ScaleType::bf16;
  return layout;
}

bool all_share(const std::vector<Shape>& groups, Size size) {
  return std::ranges::all_of(groups, [&](const Shape& shape) { return shape.*size == groups[0].*size; });
}

Form form_for(const std::vector<Shape>& groups) {
  if (!all_share(groups, &Shape::n)) return Form::list;
  if (all_share(groups, &Shape::k)) return Form::rows;
  return all_share(groups, &Shape::m) ? Form::depth : Form::list;
}

Workload with_groups(Workload types, Form form, std::vector<Shape> groups) {
  types.m = types.n = types.k = 0;
  types.batch = 1;
  for (const Shape& shape : groups) {
    types.m = form == Form::rows ? types.m + shape.m : std::max(types.m, shape.m);
    types.n = std::max(types.n, shape.n);
    types.k = form == Form::depth ? types.k + shape.k : std::max(types.k, shape.k);
  }
  types.operation = &kGroupedGemm;
  types.form = form;
  types.groups = std::move(groups);
  return types;
}

Workload plain_copy(Workload move) {
  move.operation = &kPlainCopy;
  move.d = move.a;
  return move;
}

std::pair<i64, i64> scale_counts(const Workload& workload) {
  if (workload.operation != &kQuantize) return {0, 0};
  const auto blocks = [](i64 extent, int side) { return side == Block::kAll ? 1 : ceil_div<i64>(extent, side); };
  return {blocks(workload.m, workload.block.rows), blocks(workload.n, workload.block.columns)};
}

void check_size(const Workload& workload) {
  const double elements = total(workload, [](double m, double n, double k) { return std::max({m * k, k * n, m * n}); });
  if (elements * static_cast<double>(std::max(workload.experts, workload.top_k)) <= 0x1p56) return;
  throw UsageError("{} is too large: an operand may have at most 2^56 elements", shape_text(workload));
}

double flop_count(const Workload& workload) {
  if (!workload.is_gemm()) return 2 * product_count(workload);
  return total(workload, [](double m, double n, double k) { return 2 * (k + 1) * m * n; });
}

double byte_count(const Workload& workload) {
  const int input_bytes = size_of(workload.a.type);
  const int output_bytes = workload.c ? 2 * size_of(workload.c->type) : size_of(workload.d.type);
  const std::pair<i64, i64> scales = scale_counts(workload);
  return total(workload, [&](double m, double n, double k) {
    if (workload.is_layer()) return layer_bytes(workload, m, n, k);
    if (workload.is_move()) {
      return (input_bytes + output_bytes) * m * n + static_cast<double>(scales.first * scales.second * 4);
    }
    if (workload.grouped() && m * n == 0) return 0.0;
    return input_bytes * m * k + weight_bytes(workload, n, k) + output_bytes * m * n;
  });
}

double teraflops(const Workload& workload, double microseconds) {
  return 2e-6 * product_count(workload) / microseconds;
}

std::string operation_text(const Workload& workload) {
  return fmt::format("{}{}", workload.operation->name, workload.trains ? "_backward" : "");
}

std::string input_type_text(const Workload& workload) {
  if (is_fp8(workload.a.type)) return std::string(name_of(workload.a.type));
  return std::string(split(tensor_text(workload.a, workload.tf32), ':')[0]);
}

std::string recipe_text(const Workload& workload) {
  return std::string(workload.fp8.recipe ? name_of(*workload.fp8.recipe) : "none");
}

std::string block_text(Block block) {
  const auto side = [](int count) { return count == Block::kAll ? "all" : std::to_string(count); };
  return fmt::format("{}x{}", side(block.rows), side(block.columns));
}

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
  if (workload.is_move()) return fmt::format("{}x{}", workload.m, workload.n);
  const std::string shape = fmt::format("{}x{}x{}", workload.m, workload.n, workload.k);
  if (workload.operation == &kExperts)
    return fmt::format("{}, {} of {} experts", shape, workload.top_k, workload.experts);
  if (!workload.grouped()) return workload.batch == 1 ? shape : fmt::format("{}x{}", shape, workload.batch);
  constexpr const char* kForms[] = {"", "of rows in", "of K in", "in a list, up to", "masked in"};
  return fmt::format("{} {} {}", counted(std::ssize(workload.groups), "group"), kForms[static_cast<int>(workload.form)],
                     shape);
}

}  // namespace raddle::detail::cli
