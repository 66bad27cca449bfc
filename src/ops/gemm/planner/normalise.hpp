// Brings every view into the form that the kernels read, once, so that nothing later deals with arbitrary strides.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/gemm/launch.hpp"
#include "src/ops/gemm/problem/problem.hpp"

namespace raddle::detail {

/// Whether TMA, cp.async and 16-byte accesses can take the rows of `matrix` as they are.
bool rows_are_aligned(const Matrix& matrix);

/// Whether TMA can also store them. It writes in 16-byte words, even the one in which a row ends.
bool rows_are_whole_words(const Matrix& matrix);

/// How a kernel can read an extra that is in memory, in its own orientation.
ExtraConfig extra_config(const Matrix& extra, const EpilogueConfig& epilogue, Grouped grouped);

/// Likewise, whether C or an extra is aligned as EpilogueConfig::c_aligned says.
bool is_aligned_residual(const Matrix& addend, const EpilogueConfig& epilogue, Grouped grouped);

/// A batch that shares B, and whose other matrices follow each other row after row, as one tall GEMM. Any other
/// problem stays as it is.
Problem fold_batch(Problem problem);

/// The same GEMM with A and B stored as the kernels like them best, and with `all` C and D too.
Problem with_plain_storage(Problem problem, bool all);

/// How a kernel takes A and B.
enum class InputForm : unsigned char {
  aligned,
  unaligned,  // f32 and f64 that the multistage kernel copies an element at a time
  split,      // aligned, with the bf16 parts of f32 in place of its B
};

inline InputForm form_of(const KernelConfig& kernel) {
  return kernel.splits_f32() ? InputForm::split : kernel.unaligned ? InputForm::unaligned : InputForm::aligned;
}

/// The problem itself or, with `swap`, its transpose: D' = B' A'.
Gemm normalise(const Problem& given, bool swap, InputForm form = InputForm::aligned);

/// What a kernel needs of A or B, beside contiguous lines.
struct InputNeeds {
  std::optional<Major> major;
  std::int64_t padded_k = 0;  // 0 unless its groups have yet to be padded
  bool aligned = true;
  bool split = false;

  /// Whether the rows of `lines` will do as they are.
  [[nodiscard]] bool met_by(const Matrix& lines) const;
};

/// Adds a repack unless `input` meets the needs as it is.
Major normalise_input(PlacedMatrix& input, const InputNeeds& needs, std::vector<Repack>& repacks);

}  // namespace raddle::detail
