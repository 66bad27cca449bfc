// Plans grouped products. The host knows only how many groups and tokens there are, so it expects them to be even.
#pragma once

#include "src/plan/deal.hpp"

namespace raddle::detail {

/// Null if the kernel can run the problem as the preferences ask.
const char* broken_group_rule(const Problem& problem, const Product& product, const KernelConfig& kernel,
                              const Preferences& preferences, const Gpu& gpu);

Candidate grouped_candidate(const Problem& problem, const Product& product, const KernelConfig& kernel,
                            const Preferences& preferences, const Gpu& gpu);

/// Fills in the steps and the workspace size of `list`. Without a choice, at most the report is written.
void assemble_grouped(StepList& list);

KernelConfig table_kernel(const Gpu& gpu);

/// Byte offsets in the table's region of the workspace, which starts with the count of tickets.
struct TableLayout {
  int entry_count = 0;
  std::int64_t entries = 0;
  std::int64_t products = 0;
  std::int64_t bytes = 0;
};

TableLayout table_layout(const Grouping& groups);

inline Integers integers_of(const void* data, const Matrix& matrix) {
  return {{data, matrix.row_stride, matrix.column_stride, 0}, matrix.dtype == DType::i64};
}

/// What does not depend on the kernel that reads the table, which goes to `memory`.
TableParams table_params(const Grouping& groups, const void* numbers, std::byte* memory);

/// For a table with a ticket for each block of 128 in groups that divide `extent`.
TableParams block_table_params(Grouping groups, std::int64_t extent, const void* numbers, std::byte* memory);

}  // namespace raddle::detail
