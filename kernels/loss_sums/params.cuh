#pragma once

#include "kernels/loss/params.cuh"

namespace raddle::detail {

inline constexpr int kSumThreads = 512;

struct TargetsParams {
  Integers given;  // one row
  i64 ignore_index = 0;
  u32 tokens = 0;
  u32 classes = 0;
  bool counts = false;  // the divisor is the number of tokens that are not ignored
  ScalarParam given_divisor;
  int* targets = nullptr;
  float* divisor = nullptr;

  [[nodiscard]] constexpr int target_of(i64 id) const {
    return id == ignore_index ? kIgnoredTarget : id >= 0 && id < classes ? static_cast<int>(id) : kInvalidTarget;
  }
};

struct TotalParams {
  const float* losses = nullptr;  // times their weights
  u32 tokens = 0;
  const float* divisor = nullptr;
  float* loss = nullptr;
};

}  // namespace raddle::detail
