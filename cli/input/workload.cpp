#include "cli/input/workload.hpp"

#include <algorithm>

#include "cli/input/text.hpp"
#include "src/plan/names.hpp"

namespace raddle::detail::cli {
namespace {

View packed(const Tensor& tensor, std::int64_t batch, std::int64_t rows, std::int64_t columns, Device device) {
  const std::int64_t row_stride = tensor.order == Order::row ? columns : 1;
  const std::int64_t column_stride = tensor.order == Order::row ? 1 : rows;
  if (batch == 1) return {nullptr, tensor.type, {rows, columns}, {row_stride, column_stride}, device};
  return {nullptr, tensor.type, {batch, rows, columns}, {rows * columns, row_stride, column_stride}, device};
}

double product(std::int64_t a, std::int64_t b) { return static_cast<double>(a) * static_cast<double>(b); }

}  // namespace

void check_size(const Workload& workload) {
  const double largest =
      std::max({product(workload.m, workload.k), product(workload.k, workload.n), product(workload.m, workload.n)});
  if (largest * static_cast<double>(workload.batch) > 0x1p56) {
    throw UsageError("{} is too large: an operand may have at most 2^56 elements", shape_text(workload));
  }
}

Views unbound_views(const Workload& workload, Device device) {
  Views views{packed(workload.a, workload.batch, workload.m, workload.k, device),
              packed(workload.b, workload.batch, workload.k, workload.n, device),
              packed(workload.d, workload.batch, workload.m, workload.n, device),
              {.alpha = workload.alpha, .beta = workload.beta, .activation = workload.activation}};
  if (workload.c) views.epilogue.c = packed(*workload.c, workload.batch, workload.m, workload.n, device);
  if (workload.bias) {
    const bool row = workload.bias->order == Order::row;
    views.epilogue.bias = packed(*workload.bias, 1, row ? 1 : workload.m, row ? workload.n : 1, device);
  }
  return views;
}

std::int64_t element_count(const ConstView& view) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < static_cast<std::size_t>(view.rank); ++axis) count *= view.shape[axis];
  return count;
}

double flop_count(const Workload& workload) {
  return 2 * product(workload.batch, workload.k + 1) * product(workload.m, workload.n);
}

double byte_count(const Workload& workload) {
  const int output_bytes = workload.c ? 2 * size_of(workload.c->type) : size_of(workload.d.type);
  return static_cast<double>(workload.batch) *
         (size_of(workload.a.type) * product(workload.m, workload.k) +
          size_of(workload.b.type) * product(workload.k, workload.n) + output_bytes * product(workload.m, workload.n));
}

double teraflops(const Workload& workload, double microseconds) {
  return 2e-6 * product(workload.batch, workload.k) * product(workload.m, workload.n) / microseconds;
}

std::string input_type_text(const Workload& workload) {
  const std::string text = tensor_text(workload.a, workload.tf32);
  return text.substr(0, text.find(':'));
}

const char* order_name(Order order) { return order == Order::row ? "row" : "column"; }

std::string tensor_text(const Tensor& tensor, bool tf32) {
  std::string_view type = tf32 ? "tf32" : name_of(tensor.type);
  // Scripts that read cutlass_profiler's files expect its names for the integers.
  if (tensor.type == DType::i8) type = "s8";
  if (tensor.type == DType::i32) type = "s32";
  return fmt::format("{}:{}", type, order_name(tensor.order));
}

std::string shape_text(const Workload& workload) {
  const std::string shape = fmt::format("{}x{}x{}", workload.m, workload.n, workload.k);
  return workload.batch == 1 ? shape : fmt::format("{}x{}", shape, workload.batch);
}

}  // namespace raddle::detail::cli
