#pragma once

#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct OrderParams {
  Strided<const void> source;
  Strided<void> target;
  Strided<const void> order;           // a row for each matrix
  const int* ends = nullptr;           // if set, of each matrix's rows of the target
  const int* source_of_row = nullptr;  // if set, for each of those rows
  int matrices = 1;
  u32 rows = 0;
  u32 columns = 0;
};

}  // namespace raddle::detail
