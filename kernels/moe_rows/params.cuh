#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct CombineParams {
  Strided<const void> source;
  Strided<void> target;
  Strided<void> scales{};          // of a target in e4m3
  const int* indices = nullptr;    // `count` sorted rows for each token; a negative one is none
  const float* weights = nullptr;  // if set, of each sorted row
  int count = 0;
  u32 rows = 0;  // of tokens
  u32 columns = 0;
  Strided<void> kept{};           // if set, combining also zeroes its rows that have no expert
  const int* kept_end = nullptr;  // where those begin
  u32 kept_columns = 0;
};

}  // namespace raddle::detail
