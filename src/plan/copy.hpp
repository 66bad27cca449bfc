// Plans a copy between two strided layouts.
#pragma once

#include "src/plan/routine.hpp"

namespace raddle::detail {

struct CopyAxis {
  std::int64_t extent = 1;
  std::int64_t source_stride = 0;
  std::int64_t target_stride = 0;

  friend bool operator==(const CopyAxis&, const CopyAxis&) = default;
};

/// A copy with as few axes as its layouts allow, but at least two, by rising stride in the target. No stride of the
/// target is negative.
struct Copy {
  DType dtype = DType::i8;
  const std::byte* source = nullptr;
  std::byte* target = nullptr;
  std::vector<CopyAxis> axes;
};

/// The views are valid, have one shape, and are not empty.
Copy simplify_copy(const ConstView& source, const View& target);

Routine plan_copy(Copy copy, int sm_limit, const Gpu& gpu);

}  // namespace raddle::detail
