// One GEMM as flags and suite files describe it: packed matrices, without memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "raddle/gemm.hpp"

namespace raddle::detail::cli {

enum class Order : unsigned char { row, column };

struct Tensor {
  DType type = DType::bf16;
  Order order = Order::row;
};

struct Workload {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Tensor a{DType::bf16, Order::row};
  Tensor b{DType::bf16, Order::column};
  Tensor d{DType::bf16, Order::row};
  std::optional<Tensor> c{};     // present unless beta is 0
  std::optional<Tensor> bias{};  // a row (1xN) or a column (Mx1), shared by the batch
  bool tf32 = false;
  float alpha = 1;
  float beta = 0;
  Activation activation = Activation::none;
};

/// The operands of raddle::gemm.
struct Views {
  View a;
  View b;
  View d;
  Epilogue epilogue;
};

/// Throws UsageError if a matrix is so large that its size in bytes could overflow.
void check_size(const Workload& workload);

/// Views with null pointers, which is enough to plan.
Views unbound_views(const Workload& workload, Device device);

std::int64_t element_count(const ConstView& view);

/// cutlass_profiler's counts: 2 (MNK + MN) a matrix, and each operand moved once, all of the output in C's type.
double flop_count(const Workload& workload);
double byte_count(const Workload& workload);

const char* order_name(Order order);

/// 2 MNK a matrix, over the time.
double teraflops(const Workload& workload, double microseconds);

/// The type of both inputs, as --dtype takes it.
std::string input_type_text(const Workload& workload);

/// As "bf16:row"; an input of a tf32 product is "tf32:row".
std::string tensor_text(const Tensor& tensor, bool tf32 = false);

/// As "128x256x64", then "x8" for a batch.
std::string shape_text(const Workload& workload);

}  // namespace raddle::detail::cli
