// The fp8 calls as both frameworks make them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "raddle/quantize.hpp"

namespace raddle::detail::python {

/// `form` is a raddle._quantize.Form: the block's rows and columns, and whether the views are of the source's
/// transpose.
inline Quantized quantized(const View& data, const View& scales, std::span<const std::int32_t, 3> form) {
  if (form[2] == 0) return {data, scales, {form[0], form[1]}};
  return {data.transposed(), scales.transposed(), {form[1], form[0]}};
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
