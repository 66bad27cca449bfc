// Dense and batched GEMMs: D = activation(alpha * A B + beta * C + bias).
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "raddle/dtype.hpp"
#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle {

/// alpha or beta: a number, or one element on the operands' device that is read when the kernel runs. Both are f64
/// beside f64 operands. Beside all others, the element is f32 and the number is rounded to f32.
class Scalar {
 public:
  /// Not given: the field that holds it has its default.
  constexpr Scalar() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Scalar(double value) : value_(value), given_(true) {}

  /// Throws if `address` is null.
  static Scalar on_device(const float* address);
  static Scalar on_device_f64(const double* address);

  /// This scalar if it was given, and otherwise `fallback`.
  [[nodiscard]] constexpr Scalar given_or(double fallback) const { return given_ ? *this : Scalar(fallback); }

  [[nodiscard]] constexpr double value() const { return value_; }
  /// Null for a number.
  [[nodiscard]] constexpr const void* address() const { return address_; }
  /// Of the element at address().
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }

 private:
  static Scalar at(const void* address, DType dtype);

  double value_ = 0;
  bool given_ = false;
  DType dtype_ = DType::f32;
  const void* address_ = nullptr;
};

/// Which elements of fp8 operands share a scale. k and n are K and N divided by 128, rounded up.
enum class Recipe : unsigned char {
  tensor,    ///< One element for each operand, or one for each matrix of a batch.
  row,       ///< [M,1] and [1,N].
  block,     ///< [M,k] and [k,n]: 1x128 of A, and 128x128 of B.
  block_1d,  ///< [M,k] and [k,N]: 128 along K on both sides.
};

/// f32 factors of the stored values of A and B, which are read on the device. They may have any strides, and a leading
/// batch or group axis. Block scales load fastest where those of neighbouring rows of A, or columns of B, are
/// neighbours in memory.
struct Scales {
  Recipe recipe = Recipe::tensor;
  ConstView a{};
  ConstView b{};
};

/// A value that an expression can name. It is f32 there.
struct Extra {
  std::string name;
  /// A number; or f16, bf16 or f32 on the device, broadcast to D: a scalar, [N] or [1,N], [M,1], [M,N], or a batch of
  /// such. In a grouped GEMM, a batch has a matrix for each group.
  std::variant<double, ConstView> value;
};

/// An epilogue of your own, compiled into the kernel on first use. The cpu back end refuses it.
struct Expression {
  /// One CUDA expression, which gives an element of D, as in "gelu(acc + bias) + residual". `acc` is that element as
  /// the rest of the Epilogue leaves it. It may call CUDA's f32 functions, and relu, gelu, silu and sigmoid.
  std::string text;
  std::vector<Extra> extras{};  ///< At most 6, and the text must name each.
};

/// What happens to the product before it is rounded, once, to D's type. Set fields by name.
struct Epilogue {
  Scalar alpha = 1.0;
  /// By default 1 with C, and 0 without. Anything but the number 0 needs C. When it is 0, C is never read.
  Scalar beta{};
  std::optional<ConstView> c{};     ///< Shaped like D. It may be D itself.
  std::optional<ConstView> bias{};  ///< [N] or [1,N] for one value a column, [M,1] for one a row; may be batched.
  Activation activation = Activation::none;

  // These three are for fp8 operands.
  /// Without them, the scales are 1.
  std::optional<Scales> scales{};
  Scalar output_scale = 1.0;  ///< Multiplies the result before it is rounded to an fp8 D.
  /// If set, an f32 on the device that receives the result's largest magnitude, before `output_scale`. That takes one
  /// more small launch.
  float* amax = nullptr;

  std::optional<Expression> expression{};
};

/// Computes D = activation(alpha * A B + beta * C + bias). On a GPU the work is queued on `options.stream`, and the
/// call does not wait for it.
///
/// A is [M,K], B is [K,N] and D is [M,N]. In a batched GEMM, D is [L,M,N], and an input with batch size 1 or no batch
/// axis is broadcast.
///
/// - A and B are both f16, bf16, f32, f64 or i8, or any pair of e4m3 and e5m2.
/// - D is f16, bf16 or f32. It may also be i32 for i8 inputs, or fp8 for fp8 inputs. For f64 inputs it is f64.
/// - C and the bias are f16, bf16 or f32, or i32 or f64 if D is. An i32 D takes no activation but relu.
/// - All operands are on one device, and each pointer is aligned to its element. Each extent is at most 2^31 - 1, and
///   byte offsets must fit in 63 bits.
/// - With K = 0, A and B are not read and the epilogue still runs. With M, N or L = 0, nothing is read or written. An
///   operand that is not read may have a null pointer, except for a C whose beta is on the device.
/// - Only D's own elements are written. No two of them may share an address, and D may share no byte with an input, a
///   scalar on the device or the workspace. The exception is a C with exactly D's pointer, type and strides.
/// - Overlap is judged by bytes, so A and D may be the left and right halves of one buffer. Strides that a search of
///   2^18 steps cannot prove apart are refused.
void gemm(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue = {},
          const Options& options = {});

namespace detail {
struct Plan;
}

/// What `gemm` would do with the same arguments.
class Plan {
 public:
  explicit Plan(std::shared_ptr<const detail::Plan> plan) : plan_(std::move(plan)) {}

  /// The scratch memory that the call needs.
  [[nodiscard]] std::size_t workspace_bytes() const;
  /// The name of the kernel that multiplies. It is "cpu" on that back end, and empty if D has no elements.
  [[nodiscard]] std::string kernel() const;
  /// The steps and the reasons for them, for people: the wording changes between releases.
  [[nodiscard]] std::string explain() const;

 private:
  std::shared_ptr<const detail::Plan> plan_;
};

/// Plans a call of `gemm` without running it. Only the alignment of the pointers counts, so they may be null or
/// overlap. The plan is for the SMs of the context that owns `options.stream`, so pass the stream that will run the
/// call. With `options.arch` it needs no GPU and no driver.
Plan plan(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue = {},
          const Options& options = {});

}  // namespace raddle
