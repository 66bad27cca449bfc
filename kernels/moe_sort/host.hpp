#pragma once

#include <span>

#include "kernels/group_table/host.hpp"
#include "kernels/moe_sort/params.cuh"

namespace raddle::detail {

/// Where a layer's SortedPairs lie, each as one row.
struct Sorting {
  PlacedMatrix row_of_pair;
  PlacedMatrix token_of_row;
  PlacedMatrix weights;
  PlacedMatrix ends;
  PlacedMatrix factors;  // for each row, its weight and a 1; empty unless they were asked for
  std::int64_t choices = 0;

  /// The last of the ends: the number of rows that have an expert.
  [[nodiscard]] PlacedMatrix used_rows() const {
    return {ends.place + 4 * (ends.matrix.columns - 1), packed_row(DType::i32, 1)};
  }
};

void bind_sorting(Bindings& launch, SortedPairs& field, const Sorting& sorting, Access access);

const Kernel& sort_kernel(const Gpu& gpu);

/// Scratch for sorting `ids`, which are [T,k].
Sorting take_sorting(PlanBuilder& plan, const Matrix& ids, std::int64_t experts, std::optional<DType> factors);

/// Sorts the pairs of token and choice by expert. It also fills up to kSortTables `tables`, whose groups are the
/// experts' rows and which skip the rest.
void add_sort(PlanBuilder& plan, const PlacedMatrix& ids, const PlacedMatrix& weights, const Sorting& sorting,
              std::span<const PlacedTable> tables);

}  // namespace raddle::detail
