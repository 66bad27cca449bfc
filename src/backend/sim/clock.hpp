// Vector clocks. A thread's time is cut into epochs by its barriers, and a clock says which epochs of each thread are
// known to be over. Two accesses race unless the later one's thread knows that of the earlier one's epoch.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/lib/base.cuh"

namespace raddle::detail::sim {

/// A value. Threads that have met share one copy of its data.
class Clock {
 public:
  /// The latest epoch of that thread which is over, or 0.
  [[nodiscard]] u32 of(int block, u32 thread) const;

  [[nodiscard]] bool empty() const { return !rows_; }

  void join(const Clock& other) {
    if (other.rows_ && other.rows_ != rows_) join_rows(other);
  }

  /// Joins these epochs of the block's threads from `first` on.
  void advance(int block, u32 first, std::span<const u32> epochs);

 private:
  using Epochs = std::shared_ptr<const std::vector<u32>>;
  struct Row {
    int block;
    Epochs epochs;

    friend bool operator==(const Row&, const Row&) = default;
  };

  void join_rows(const Clock& other);
  static Epochs joined(const Epochs& one, const Epochs& other);

  std::shared_ptr<const std::vector<Row>> rows_;  // by rising block
};

/// What a thread knows, or what a barrier has gathered from those that arrived.
struct Knowledge {
  Clock seen;
  Clock fenced;  // the part that a memory fence has published, which is all that an atomic operation passes on

  void join(const Knowledge& other) {
    seen.join(other.seen);
    fenced.join(other.fenced);
  }
};

/// That of a barrier whose waiters see only the phases that have ended.
struct PhaseKnowledge {
  Knowledge pending;
  Knowledge ended;

  void end_phase() { ended = pending; }
};

}  // namespace raddle::detail::sim
