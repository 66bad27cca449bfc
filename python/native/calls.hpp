// The calls as both frameworks make them.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "raddle/raddle.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::python {

/// Gives refusals the names of the Python function that takes operands of these ranks.
class GemmName {
 public:
  GemmName(int a_rank, int b_rank, const std::optional<Groups>& groups, bool is_scaled, bool has_out)
      : GemmName(kFunctions[!groups            ? 0
                            : a_rank != b_rank ? 1
                            : a_rank == 2      ? 2
                                               : 3],
                 is_scaled, groups && groups->kind != Groups::Kind::sizes ? "offsets" : "sizes", has_out) {}

 private:
  struct Function {
    const char *name, *scaled_name, *a, *b, *scale_a, *scale_b;
  };
  static constexpr Function kFunctions[]{
      {"matmul", "scaled_matmul", "a", "b", "scale_a", "scale_b"},
      {"grouped_matmul", "scaled_grouped_matmul", "x", "w", "scale_x", "scale_w"},
      {"grouped_wgrad", "scaled_grouped_wgrad", "x", "dy", "scale_x", "scale_dy"},
      {"masked_grouped_matmul", "scaled_masked_grouped_matmul", "x", "w", "scale_x", "scale_w"}};

  GemmName(const Function& function, bool is_scaled, const char* numbers, bool has_out)
      : aliases_{{{"A", function.a},
                  {"B", function.b},
                  {"C", "c"},
                  {"D", has_out ? "out" : "the result"},
                  {"scales.a", function.scale_a},
                  {"scales.b", function.scale_b},
                  {"groups.numbers", numbers}}},
        name_(is_scaled ? function.scaled_name : function.name, aliases_) {}

  std::array<Alias, 7> aliases_;
  CallName name_;
};

template <class Enum>
Enum named(const std::string& name) {
  if (const std::optional<Enum> value = parse_name<Enum>(name)) return *value;
  refuse("'{}' is no name that raddle knows", name);
}

/// Of one element of f32 or f64.
inline Scalar scalar_at(const View& view) {
  return view.dtype == DType::f64 ? Scalar::on_device_f64(static_cast<const double*>(view.data))
                                  : Scalar::on_device(static_cast<const float*>(view.data));
}

/// As raddle._quantize.Form.
struct Form {
  int rows;
  int columns;
  bool transposed;  // the views are of the source's transpose
};

inline Quantized quantized(const View& data, const View& scales, Form form) {
  if (!form.transposed) return {data, scales, {form.rows, form.columns}};
  return {data.transposed(), scales.transposed(), {form.columns, form.rows}};
}

/// One output or two.
inline void quantize_any(const View& x, const std::optional<Groups>& groups, std::span<const Quantized> outputs,
                         const Options& options) {
  const Quantized& first = outputs.front();
  if (outputs.size() == 1) return groups ? grouped_quantize(x, *groups, first, options) : quantize(x, first, options);
  if (groups) return grouped_quantize_both(x, *groups, first, outputs.back(), options);
  quantize_both(x, first, outputs.back(), options);
}

inline void gemm_any(const View& a, const View& b, const View& d, const std::optional<Groups>& groups,
                     const Epilogue& epilogue, const Options& options) {
  if (groups) return grouped_gemm(a, b, d, *groups, epilogue, options);
  gemm(a, b, d, epilogue, options);
}

}  // namespace raddle::detail::python
