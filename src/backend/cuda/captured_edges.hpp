// Which launches of a captured graph get a programmatic edge. Such an edge lets a launch start when the kernel before
// it says so. Behind a kernel that never does, it starts about 0.2 us later than by a plain edge.
#pragma once

#include "src/backend/cuda/driver.hpp"

namespace raddle::detail::cuda {

/// Made before a call's launches are queued on a stream.
class CapturedEdges {
 public:
  explicit CapturedEdges(CUstream stream);

  /// Whether the call's first launch may gain from being a dependent one. Outside a capture, nothing says otherwise.
  [[nodiscard]] bool may_start_early() const { return may_start_early_; }
  /// After the last launch.
  void finish() const;

 private:
  CUstream stream_;
  bool is_captured_ = false;
  bool may_start_early_ = true;
};

}  // namespace raddle::detail::cuda
