// One problem of any operation, as flags and suite files describe it: packed arrays, without memory.
#pragma once

#include "cli/check/data.cuh"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {

struct Operation {
  /// A move multiplies nothing.
  enum class Kind : unsigned char { gemm, move, layer };

  std::string_view name;
  Kind kind;
  std::string_view flags{};  // those that a GEMM lacks; for any other, those that it takes beside the common ones
  std::string_view needs{};  // what a layer's sizes mean, for a message
  LayerSketch::Kind layer{};

  [[nodiscard]] bool takes(std::string_view flag) const {
    return has_word("--operation --m --n --A --sm_limit --seed", flag) || has_word(flags, flag) != (kind == Kind::gemm);
  }
};

inline constexpr Operation kGemm{"gemm", Operation::Kind::gemm,
                                 "--top_k --block --num_groups --problem-sizes --problem-sizes-file"};
inline constexpr Operation kGroupedGemm{"grouped_gemm", Operation::Kind::gemm, "--top_k --block --batch_count"};
inline constexpr Operation kTranspose{"transpose", Operation::Kind::move, "--dist"};
inline constexpr Operation kQuantize{"quantize", Operation::Kind::move, "--dist --D --block"};
inline constexpr Operation kPlainCopy{"copy", Operation::Kind::move};  // the baseline of the two above
inline constexpr Operation kLinear{"linear", Operation::Kind::layer,
                                   "--k --batch_invariant --B --group_size --zero_points --recipe --bias",
                                   "--k (inputs) and --n (outputs)", LayerSketch::Kind::linear};
inline constexpr Operation kExperts{
    "moe_experts", Operation::Kind::layer,
    "--k --batch_invariant --B --group_size --zero_points --recipe --num_groups --top_k",
    "--k (hidden size), --n (intermediate size), --num_groups (experts) and --top_k", LayerSketch::Kind::experts};
inline constexpr Operation kMlp{"gated_mlp", Operation::Kind::layer,
                                "--k --batch_invariant --B --group_size --zero_points --recipe",
                                "--k (hidden size) and --n (intermediate size)", LayerSketch::Kind::mlp};
inline constexpr Operation kLoss{"linear_cross_entropy", Operation::Kind::layer, "--k --batch_invariant --bias",
                                 "--k (hidden size) and --n (vocabulary size)", LayerSketch::Kind::loss};

enum class Order : unsigned char { row, column };

struct Tensor {
  DType type = DType::bf16;
  Order order = Order::row;

  bool operator==(const Tensor&) const = default;
};

struct Shape {
  i64 m = 0;
  i64 n = 0;
  i64 k = 0;
};

using Size = i64 Shape::*;

/// What the inputs are filled with.
struct Data {
  Distribution distribution{};
  std::array<float, 3> densities{1, 1, 1};  // of A, B and C
  i64 seed = 0;
};

/// What only fp8 inputs take, or a layer that quantises its own.
struct Fp8Options {
  std::optional<Recipe> recipe{};  // absent for no scales
  bool fast_accum = false;
  float output_scale = 1;
  bool amax = false;

  [[nodiscard]] bool has_blocks() const { return recipe == Recipe::block || recipe == Recipe::block_1d; }
  /// Whether the tensor cores keep their own sums for all of K.
  [[nodiscard]] bool sums_whole_k() const { return fast_accum && !has_blocks(); }
};

/// How a weight is packed, whatever its shape.
struct Packing {
  WeightFormat format = WeightFormat::int4;
  i64 group_size = 0;  // 0 for the format's usual one
  bool has_zeros = false;

  /// With the format's usual scales, beside activations of `type`.
  [[nodiscard]] PackedLayout layout(DType type, i64 matrices, i64 rows, i64 columns) const;
};

/// Groups divide the rows of A and D, or divide K, or are a list of unrelated GEMMs, or have the first rows of a matrix
/// each.
enum class Form : unsigned char { dense, rows, depth, list, masked };

/// Of a grouped workload, the size that the groups divide is their total, and the others are their largest. A masked
/// one's M is the rows that each matrix has. A move reads A, which is [M,N], and writes D. A layer has M tokens of
/// width K in A, and weights like B.
struct Workload {
  i64 m = 0;
  i64 n = 0;
  i64 k = 0;
  i64 batch = 1;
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
  const Operation* operation = &kGemm;
  Block block{};        // of a quantiser's scales
  bool trains = false;  // whether a layer has a backward pass too
  i64 experts = 1;
  i64 top_k = 1;

  [[nodiscard]] bool grouped() const { return form != Form::dense; }
  [[nodiscard]] i64 matrices() const { return grouped() ? std::ssize(groups) : batch * experts; }
  [[nodiscard]] bool is_gemm() const { return operation->kind == Operation::Kind::gemm; }
  [[nodiscard]] bool is_move() const { return operation->kind == Operation::Kind::move; }
  [[nodiscard]] bool is_layer() const { return operation->kind == Operation::Kind::layer; }
};

/// Whether every group has the same value of this size.
bool all_share(const std::vector<Shape>& groups, Size size);
/// `rows` if the groups share N and K, else `depth` if they share M and N, else `list`.
Form form_for(const std::vector<Shape>& groups);
/// The workload with these groups, which must suit the form and must not be none.
Workload with_groups(Workload types, Form form, std::vector<Shape> groups);
/// A copy of a move's source to a matrix that is just like it.
Workload plain_copy(Workload move);

/// Of a B that is packed. A layer has other weights of other shapes too.
inline PackedLayout weight_layout(const Workload& workload) {
  return workload.packing.value().layout(workload.a.type, workload.matrices(), workload.n, workload.k);
}

/// The rows and columns of a quantiser's scales.
std::pair<i64, i64> scale_counts(const Workload& workload);

/// Throws UsageError if an array is so large that its size in bytes could overflow.
void check_size(const Workload& workload);

/// cutlass_profiler's counts for a GEMM: 2 (MNK + MN) a matrix, and each operand moved once, all of the output in C's
/// type. A group with an empty D moves nothing. A packed weight counts as its codes, scales and zero points. A layer
/// counts 2 MNK for each of its GEMMs, and moves its tokens, its results and the weights that it uses, once a pass.
double flop_count(const Workload& workload);
double byte_count(const Workload& workload);

/// 2 MNK a matrix, over the time.
double teraflops(const Workload& workload, double microseconds);
inline double gigabytes_a_second(const Workload& workload, double microseconds) {
  return byte_count(workload) / microseconds / 1e3;
}

// As the flags take them.
inline const char* order_name(Order order) { return order == Order::row ? "row" : "column"; }
std::string operation_text(const Workload& workload);
std::string input_type_text(const Workload& workload);
std::string recipe_text(const Workload& workload);
std::string block_text(Block block);
/// As "bf16:row"; an input of a tf32 GEMM is "tf32:row".
std::string tensor_text(const Tensor& tensor, bool tf32 = false);
/// Likewise for B, which may be as "int4:column".
std::string b_text(const Workload& workload);

/// As "128x256x64", then "x8" for a batch. Groups are as "8 groups of rows in 128x256x64".
std::string shape_text(const Workload& workload);

}  // namespace raddle::detail::cli
