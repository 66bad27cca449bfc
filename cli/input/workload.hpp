// One GEMM, dense or grouped, as flags and suite files describe it: packed matrices, without memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/check/arithmetic.cuh"
#include "cli/input/packing.hpp"
#include "raddle/gemm.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

enum class Order : unsigned char { row, column };

struct Tensor {
  DType type = DType::bf16;
  Order order = Order::row;
};

struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// What the inputs are filled with.
struct Data {
  Distribution distribution{};
  float a_density = 1;
  float b_density = 1;
  float c_density = 1;
  std::int64_t seed = 0;
};

/// What only fp8 inputs take.
struct Fp8Options {
  std::optional<Recipe> recipe{};  // absent for no scales
  bool fast_accum = false;
  float output_scale = 1;
  bool amax = false;

  [[nodiscard]] bool has_blocks() const { return recipe == Recipe::block || recipe == Recipe::block_1d; }
  /// Whether the tensor cores keep their own sums for all of K.
  [[nodiscard]] bool sums_whole_k() const { return fast_accum && !has_blocks(); }
};

/// Groups divide the rows of A and D, or divide K, or are a list of unrelated GEMMs, or have the first rows of a matrix
/// each.
enum class Form : unsigned char { dense, rows, depth, list, masked };

/// Of a grouped workload, the size that the groups divide is their total, and the others are their largest. A masked
/// one's M is the rows that each matrix has.
struct Workload {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Tensor a{DType::bf16, Order::row};
  Tensor b{DType::bf16, Order::column};
  Tensor d{DType::bf16, Order::row};
  std::optional<Tensor> c{};     // present unless beta is 0
  std::optional<Tensor> bias{};  // a row (1xN) or a column (Mx1), shared by the batch; each group has its own
  bool tf32 = false;
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  Form form = Form::dense;
  std::vector<Shape> groups{};
  Data data{};
  Fp8Options fp8{};
  std::optional<Packing> packing{};  // of B's transpose. `b` is then what that expands to.

  [[nodiscard]] bool grouped() const { return form != Form::dense; }
};

/// The operands of raddle::gemm, raddle::grouped_gemm or raddle::linear.
struct Views {
  View a;
  View b;
  View d;
  Epilogue epilogue;
  std::optional<ConstView> table{};      // the i64s that describe the groups
  std::optional<PackedWeight> weight{};  // takes the place of B
};

/// The call of views that have a packed weight.
ValidCall<LinearPass> linear_call(const Views& views, const Options& options);

/// Absent unless B is a packed weight.
std::optional<PackedLayout> weight_layout(const Workload& workload);

/// Between rows, and between columns.
std::pair<std::int64_t, std::int64_t> packed_strides(Order order, std::int64_t rows, std::int64_t columns);

/// With a null pointer, and of rank 2 if there is no batch.
View packed(const Tensor& tensor, std::optional<std::int64_t> batch, std::int64_t rows, std::int64_t columns,
            Device device);

/// Throws UsageError if a matrix is so large that its size in bytes could overflow.
void check_size(const Workload& workload);

/// Views with null pointers, which is enough to plan. An amax has a stand-in.
Views unbound_views(const Workload& workload, Device device);

std::int64_t element_count(const ConstView& view);

/// cutlass_profiler's counts: 2 (MNK + MN) a matrix, and each operand moved once, all of the output in C's type.
/// A group with an empty D moves nothing. A packed weight counts as its codes, scales and zero points.
double flop_count(const Workload& workload);
double byte_count(const Workload& workload);

const char* order_name(Order order);

/// 2 MNK a matrix, over the time.
double teraflops(const Workload& workload, double microseconds);
/// byte_count over the time.
double gigabytes_a_second(const Workload& workload, double microseconds);

/// The type of both inputs, as --dtype takes it.
std::string input_type_text(const Workload& workload);

/// As --recipe takes it.
std::string recipe_text(const Workload& workload);

/// As "bf16:row"; an input of a tf32 GEMM is "tf32:row".
std::string tensor_text(const Tensor& tensor, bool tf32 = false);

/// Likewise for B, which may be as "int4:column".
std::string b_text(const Workload& workload);

/// As "128x256x64", then "x8" for a batch. Groups are as "8 groups of rows in 128x256x64".
std::string shape_text(const Workload& workload);

}  // namespace raddle::detail::cli
