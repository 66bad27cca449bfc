// A copy between two strided layouts.
#pragma once

#include "kernels/copy/host.hpp"
#include "src/backend/run.hpp"

namespace raddle::detail {

enum class CopySlot : unsigned char { workspace, source, target };

/// The two have one shape and type.
struct Copy {
  Axes source;
  Axes target;
  int target_misalignment = 0;  // its address, modulo 16

  friend bool operator==(const Copy&, const Copy&) = default;
};

/// A copy with as few axes as its layouts allow, but at least two, by rising stride in the target. No stride of the
/// target is negative.
struct SimplifiedCopy {
  DType dtype;
  Place source{CopySlot::source};
  Place target{CopySlot::target};
  std::vector<CopyAxis> axes{};
};

SimplifiedCopy simplified(const Copy& given);

Hash hash_of(const Copy& copy);
void lower(PlanBuilder& plan, const Copy& copy);

/// `how` tells what was done to the source, as "transposed ".
ValidCall<Copy> validate_copy(const ConstView& source, const char* how, const View& target, const Options& options);

}  // namespace raddle::detail
