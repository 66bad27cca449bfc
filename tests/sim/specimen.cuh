// What the tests and the kernels in faulty_kernels.cu know of each other.
#pragma once

#include "kernels/lib/base.cuh"

// clang-format off
#define RADDLE_EACH_SPECIMEN(X) \
  X(read_past_the_end) X(read_row_padding) X(write_an_input) X(misalign_global) \
  X(leave_shared_memory) X(misalign_shared) X(read_unwritten) X(load_when_k_is_zero) \
  X(skip_copy_wait) X(skip_tma_wait) X(refill_too_early) X(reuse_store_buffer) \
  X(skip_proxy_fence) X(exit_while_storing) X(exit_while_loading) X(misalign_box) \
  X(expect_too_many_arrivals) X(skip_named_barrier) X(wait_for_a_later_block) X(take_too_many_registers) \
  X(exit_before_peer) X(arrive_before_init) X(touch_accumulator) X(skip_wgmma_fence) \
  X(skip_grid_wait) X(diverge) X(use_hopper_on_ampere) X(read_sums_early) \
  X(skip_block_barrier) X(use_undefined) X(take_tickets) X(touch_fragment)
// clang-format on

namespace raddle::detail::specimens {

#define RADDLE_LIST(name) name,
enum class Which : u8 { RADDLE_EACH_SPECIMEN(RADDLE_LIST) };
#undef RADDLE_LIST

inline constexpr u32 kOnes = 0x3f803f80;  // two bf16
inline constexpr int kInputRows = 64;
inline constexpr int kInputWords = 32;  // in a row
inline constexpr int kInputPitch = 36;
inline constexpr u32 kStageBytes = 4 * kInputRows * kInputWords;
inline constexpr u32 kSharedBytes = kStageBytes + 16;

struct SpecimenParams {
  TensorMap input_map;
  TensorMap output_map;
  const u32* input;  // all ones
  const u32* empty;  // an operand with a K of `k`, which is 0
  u32* output;       // as many words as a stage
  u64* counters;     // two, both 0
  int k;
  Which which;
  bool faulty;
};

}  // namespace raddle::detail::specimens
