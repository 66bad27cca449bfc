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

/// The problem itself or, with `swap`, its transpose: D' = B' A'.
Gemm normalise(const Problem& given, bool swap);

/// Adds a repack unless the kernels can read `input` as it is. `padded_k` is 0 unless its groups have yet to be padded.
Major normalise_input(PlacedMatrix& input, std::optional<Major> needed, std::int64_t padded_k,
                      std::vector<Repack>& repacks);

}  // namespace raddle::detail
