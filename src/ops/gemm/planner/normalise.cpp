#include "src/ops/gemm/planner/normalise.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <limits>

#include "kernels/gemm/names.hpp"
#include "kernels/packed/host.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

constexpr std::int64_t kMaxTmaStrideBytes = kTmaStrideLimit - 1;

bool is_aligned_stride(std::int64_t stride, DType type) {
  return stride >= 0 && stride <= kMaxTmaStrideBytes / size_of(type) && stride * size_of(type) % 16 == 0;
}

/// Rows of whole 128-byte lines where that wastes little: a TMA box then touches no more lines than it must.
Matrix packed_copy(const Matrix& lines, const char* name) {
  const std::int64_t row_bytes = lines.columns * size_of(lines.dtype);
  const std::int64_t ld = round_up<std::int64_t>(row_bytes, row_bytes >= 1024 ? 128 : 16);
  const double bytes = static_cast<double>(ld) * static_cast<double>(lines.rows) * static_cast<double>(lines.batch);
  if (bytes > static_cast<double>(kMaxTmaStrideBytes)) {
    refuse<Error::Kind::out_of_memory>("{} must be repacked, and its copy would take {:.0f} bytes; the limit is 2^39",
                                       Name(name), bytes);
  }
  const std::int64_t stride = ld / size_of(lines.dtype);
  return {lines.dtype, lines.rows, lines.columns, lines.batch, stride, 1, lines.batch == 1 ? 0 : stride * lines.rows};
}

std::optional<Major> needed_major(const Problem& problem, Buffer buffer) {
  // The tensor cores transpose only 16-bit elements as they read them.
  if (problem.tf32 || size_of(problem.a.dtype) == 1) return Major::k;
  if (problem.packed) return Major::k;
  // A group starts anywhere, and a box only on a multiple of 16 bytes. So groups must divide an operand between lines.
  if (problem.grouped() == Grouped::k_grouped) return Major::mn;
  if (problem.grouped() == Grouped::m_grouped && buffer == Buffer::a) return Major::k;
  if (problem.grouped() != Grouped::pointer_array) return std::nullopt;
  return (buffer == Buffer::a ? problem.a.column_stride : problem.b.row_stride) == 1 ? Major::k : Major::mn;
}

}  // namespace

bool rows_are_aligned(const Matrix& matrix) {
  const bool apart = matrix.rows == 1 || matrix.row_stride >= matrix.columns;
  return matrix.base_aligned && (matrix.columns == 1 || matrix.column_stride == 1) && apart &&
         is_aligned_stride(matrix.row_stride, matrix.dtype) && is_aligned_stride(matrix.batch_stride, matrix.dtype);
}

bool rows_are_whole_words(const Matrix& matrix) {
  return rows_are_aligned(matrix) && matrix.columns * size_of(matrix.dtype) % 16 == 0;
}

bool is_aligned_residual(const Matrix& addend, const EpilogueConfig& epilogue, Grouped grouped) {
  // A group of rows may start on any column.
  if (grouped == Grouped::pointer_array || (grouped == Grouped::m_grouped && !epilogue.d_column_major)) return false;
  const Matrix lines = epilogue.d_column_major ? addend.transposed() : addend;
  return rows_are_aligned(lines) && lines.columns % 2 == 0;
}

ExtraConfig extra_config(const Matrix& extra, const EpilogueConfig& epilogue, Grouped grouped) {
  using Kind = ExtraConfig::Kind;
  if (extra.column_stride == 0) return {extra.row_stride == 0 ? Kind::scalar : Kind::per_row, extra.dtype};
  if (extra.row_stride == 0) return {Kind::per_column, extra.dtype};
  return {is_aligned_residual(extra, epilogue, grouped) ? Kind::aligned_matrix : Kind::matrix, extra.dtype};
}

bool InputNeeds::met_by(const Matrix& lines) const {
  if (padded_k > 0 || split) return false;
  // A single column lies along its own length, if anywhere.
  return rows_are_aligned(lines) ||
         (!aligned && (lines.column_stride == 1 || (lines.columns == 1 && lines.row_stride != 1)));
}

Major normalise_input(PlacedMatrix& input, const InputNeeds& needs, std::vector<Repack>& repacks) {
  const auto& [needed, padded_k, aligned, split] = needs;
  Matrix source = input.matrix;
  if (source.empty()) return needed.value_or(Major::k);
  if (needed != Major::mn && needs.met_by(source)) return Major::k;
  if (needed != Major::k && needs.met_by(source.transposed())) return Major::mn;
  // The copy keeps the order that the source has, if the kernels can read it.
  const bool along_rows = source.runs_along_rows();
  const bool k_major = needed ? needed == Major::k : along_rows;
  const std::int64_t batch = std::exchange(source.batch, source.batch_stride == 0 ? 1 : source.batch);
  Matrix lines = k_major ? source : source.transposed();
  if (padded_k > 0) lines.columns = padded_k;
  RepackConfig config = repack_config(source.dtype, along_rows != k_major, true, padded_k > 0);
  if (split) {
    config.splits = true;
    lines.dtype = DType::bf16;
    lines.batch *= kSplitParts;
  }
  const Matrix copy = packed_copy(lines, input.place.slot == Buffer::a ? "A" : "B");
  repacks.push_back({config, {input.place, along_rows ? source : source.transposed()}, copy});
  input.matrix = k_major ? copy : copy.transposed();
  if (!split) input.matrix.batch = batch;
  return k_major ? Major::k : Major::mn;
}

Problem fold_batch(Problem problem) {
  if (problem.groups || is_fp8(problem.a.dtype) || problem.expression != 0) return problem;
  const auto stacks = [](const Matrix& matrix) {
    return matrix.rows == 1 ||
           (matrix.batch_stride % matrix.rows == 0 && matrix.batch_stride / matrix.rows == matrix.row_stride);
  };
  const bool shared_bias = !problem.bias || (problem.bias->rows == 1 && problem.bias->batch_stride == 0);
  if (problem.batch() <= 1 || problem.m() == 0 || problem.b.batch_stride != 0 || !shared_bias || !stacks(problem.a) ||
      !stacks(problem.d) || (problem.c && !stacks(*problem.c)) ||
      problem.m() * problem.batch() > std::numeric_limits<int>::max()) {
    return problem;
  }
  const auto fold = [](Matrix& matrix) {
    if (matrix.rows == 1) matrix.row_stride = matrix.batch_stride;
    matrix.rows *= std::exchange(matrix.batch, 1);
    matrix.batch_stride = 0;
  };
  const auto readable = [](const Matrix& a) { return rows_are_aligned(a) || rows_are_aligned(a.transposed()); };
  Problem folded = problem;
  fold(folded.a);
  if (readable(problem.a) && !readable(folded.a)) return problem;  // as when the whole batch shares one row
  fold(folded.d);
  if (folded.c) fold(*folded.c);
  folded.b.batch = 1;
  if (folded.bias) folded.bias->batch = 1;
  return folded;
}

Problem with_plain_storage(Problem problem, bool all) {
  const auto by_rows = [](Matrix matrix) {
    matrix.column_stride = 1;
    matrix.row_stride = round_up<std::int64_t>(matrix.columns, 128);
    matrix.batch_stride = matrix.batch_stride == 0 ? 0 : 128;  // only its alignment counts
    matrix.base_aligned = true;
    return matrix;
  };
  problem.a = by_rows(problem.a);
  problem.b = by_rows(problem.b.transposed()).transposed();
  if (all) problem.d = by_rows(problem.d);
  if (all && problem.c) problem.c = by_rows(*problem.c);
  return problem;
}

Gemm normalise(const Problem& given, bool swap, InputForm form) {
  const bool splits_f32 = form == InputForm::split;
  const Problem problem = fold_batch(given);
  const auto oriented = [swap](const Matrix& matrix) { return swap ? matrix.transposed() : matrix; };
  const Fp8Problem& fp8 = problem.fp8;
  Gemm gemm{.kernel = {},
            .a = {{Buffer::a}, problem.a},
            .b = {{Buffer::b}, problem.b.transposed()},
            .d = {{Buffer::d}, oriented(problem.d)},
            .a_scales = {{Buffer::a_scales}, fp8.a.matrix},
            .b_scales = {{Buffer::b_scales}, fp8.b.matrix},
            .groups = problem.groups,
            .packed = problem.packed,
            .has_second_product = problem.has_second_product};
  const bool pads = problem.pads_groups() && !problem.groups.value().padded;
  const std::int64_t padded_k = pads ? problem.padded_k() : 0;
  KernelConfig& kernel = gemm.kernel;
  if (splits_f32) {
    gemm.unsplit_a = swap ? gemm.b : gemm.a;
    gemm.unsplit_b = swap ? gemm.a : gemm.b;
  }
  const auto needs = [&](Buffer buffer) {
    return InputNeeds{needed_major(problem, buffer), padded_k, form != InputForm::unaligned,
                      splits_f32 && swap == (buffer == Buffer::a)};
  };
  kernel.a_major = normalise_input(gemm.a, needs(Buffer::a), gemm.repacks);
  kernel.b_major = normalise_input(gemm.b, needs(Buffer::b), gemm.repacks);
  kernel.unaligned = form == InputForm::unaligned;
  kernel.a_block = static_cast<u8>(fp8.a.block);
  kernel.b_block = static_cast<u8>(fp8.b.block);
  if (swap) {
    std::swap(gemm.a, gemm.b);
    std::swap(gemm.a_scales, gemm.b_scales);
    std::swap(kernel.a_major, kernel.b_major);
    std::swap(kernel.a_block, kernel.b_block);
  }
  kernel.swap_ab = swap;
  kernel.grouped = problem.grouped();
  kernel.input = gemm.a.matrix.dtype;
  kernel.b_input = gemm.b.matrix.dtype;
  kernel.tf32 = problem.tf32;
  kernel.promotes = fp8.promotes || splits_f32;
  kernel.gathers = problem.gathers;
  if (problem.packed) kernel.packing = packing_of(*problem.packed);

  const bool row_major =
      rows_are_aligned(problem.d) || (!rows_are_aligned(problem.d.transposed()) && problem.d.runs_along_rows());
  EpilogueConfig& epilogue = kernel.epilogue;
  epilogue = EpilogueConfig{.d_type = problem.d.dtype,
                            .d_column_major = row_major == swap && kernel.grouped != Grouped::pointer_array,
                            .d_aligned = rows_are_whole_words(row_major ? problem.d : problem.d.transposed()) &&
                                         kernel.grouped != Grouped::pointer_array &&
                                         (row_major || kernel.grouped != Grouped::m_grouped),
                            .activation = problem.activation,
                            .scaling = fp8.scaling,
                            .amax = fp8.amax,
                            .gate = problem.gate,
                            .exponentials = problem.exponentials,
                            .expression = problem.expression};
  if (epilogue.exponentiates()) epilogue.d_aligned = rows_are_aligned(problem.d);  // its rows are padded
  if (problem.c) {
    gemm.c = oriented(*problem.c);
    epilogue.has_c = true;
    epilogue.c_type = problem.c->dtype;
    epilogue.c_aligned = is_aligned_residual(*gemm.c, epilogue, kernel.grouped);
  }
  if (problem.bias) {
    gemm.bias = oriented(*problem.bias);
    // A bias of one element has strides of 0, so either kind reads it.
    epilogue.bias = (problem.bias->rows == 1) != swap ? Bias::per_column : Bias::per_row;
    epilogue.bias_type = problem.bias->dtype;
  }
  for (const std::optional<Matrix>& extra : problem.extras) {
    epilogue.extras[gemm.extras.size()] =
        extra ? extra_config(oriented(*extra), epilogue, kernel.grouped) : ExtraConfig{ExtraConfig::Kind::number};
    gemm.extras.push_back(extra ? std::optional(oriented(*extra)) : std::nullopt);
  }
  return gemm;
}

}  // namespace raddle::detail
