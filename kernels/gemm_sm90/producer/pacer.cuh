// Keeps the blocks of a long launch at about the same K, where they find each other's operands in L2. Left alone, they
// drift apart over the waves, and each reads from DRAM for itself.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/arch/arch.cuh"

namespace raddle::detail {

/// A producer counts itself in at the end of each period of k-blocks, and then waits until every block has ended the
/// period before. Even and odd periods have a counter each. No result depends on them, and a producer that waits for
/// long stops pacing: some block may not be resident, or may have counted before a launch's first block cleared the
/// counters.
class Pacer {
 public:
  /// After wait_for_prior_grid().
  RADDLE_DEVICE explicit Pacer(const ProducerParams& params) : params_(params) {
    if (params.hints.paced_periods == 0 || arch::block_index() != 0) return;
    arch::clear_own_counter(0);
    arch::clear_own_counter(1);
  }

  /// After each k-block that the producer has asked for.
  RADDLE_DEVICE void step() {
    const u32 period = k_blocks_ / kPacePeriod;
    if (period >= params_.hints.paced_periods || ++k_blocks_ % kPacePeriod != 0) return;
    arch::raise_own_counter(period % 2);
    if (period > 0 && !await(period - 1)) k_blocks_ = ~u32{0};
  }

 private:
  static constexpr int kMostPolls = 64;  // each is a round trip to L2

  static RADDLE_DEVICE bool await(u32 period) {
    const u32 all = (period / 2 + 1) * static_cast<u32>(arch::block_count());
    RADDLE_NO_UNROLL
    for (int poll = 0; poll < kMostPolls; ++poll) {
      if (arch::read_own_counter(period % 2) >= all) return true;
    }
    return false;
  }

  const ProducerParams& params_;
  u32 k_blocks_ = 0;
};

struct Unpaced {
  RADDLE_DEVICE explicit Unpaced(const ProducerParams& /*params*/) {}
  RADDLE_DEVICE void step() {}
};

}  // namespace raddle::detail
