#pragma once

#include "kernels/lib/packed/sections.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct ExpandParams {
  PackedSections sections;
  const void* packed = nullptr;
  Strided<void> target;       // (n, k)
  const int* ends = nullptr;  // if set, of each matrix's tokens; one that has none is skipped
  bool applies_global_scale = false;
};

}  // namespace raddle::detail
