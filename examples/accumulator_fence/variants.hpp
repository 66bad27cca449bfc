// One small WGMMA mainloop, written correctly and with each of several mistakes. See docs/tutorial.md.
#pragma once

#include <array>
#include <string>

#include "src/jit/source.hpp"

namespace accumulator_fence {

inline constexpr std::array kVariants{"correct",  "no_pin_before", "no_pin_after", "no_pins",
                                      "no_fence", "no_wait",       "early_read",   "early_write"};

inline constexpr const char* kKernel = R"(
#include "kernels/lib/arch/arch.cuh"
using namespace raddle;
using namespace raddle::detail;

enum Variant { correct, no_pin_before, no_pin_after, no_pins, no_fence, no_wait, early_read, early_write };
constexpr Variant kVariant = VARIANT;
constexpr int kSums = 32;

struct Params {
  float* out;
  int batches;
};

RADDLE_DEVICE void pin(float (&sums)[kSums]) {
  RADDLE_UNROLL
  for (float& sum : sums) arch::pin_register(sum);
}

RADDLE_KERNEL(mainloop, Params, kWarpgroupSize, 1) {
  // A and B are the same 64x16 block of bf16 ones, so each WGMMA adds 16 to every sum.
  constexpr u32 kOnes = 0x3f803f80;
  const SharedAddress block = arch::shared_base();
  arch::store_shared(block + 16 * arch::thread_index(), Vector<u32, 4>{kOnes, kOnes, kOnes, kOnes});
  arch::fence_async_proxy();
  arch::sync_block();
  const u64 matrix = (block >> 4) | u64{128 >> 4} << 16 | u64{256 >> 4} << 32;

  float sums[kSums] = {};
  float peeked = 0;
  if (kVariant != no_pin_before && kVariant != no_pins) pin(sums);
  RADDLE_NO_UNROLL
  for (int batch = 0; batch < params.batches; ++batch) {
    if (kVariant != no_fence) arch::wgmma_fence();
    RADDLE_UNROLL
    for (int step = 0; step < 4; ++step) {
      arch::wgmma<DType::bf16, 2 * kSums, false, false>(sums, matrix, matrix, true);
      if (kVariant == early_write && step == 1) sums[0] += 1;
    }
    arch::wgmma_commit();
    arch::wgmma_wait<1>();  // this batch stays in flight
    if (kVariant == early_read) peeked = sums[0];
  }
  if (kVariant != no_wait) arch::wgmma_wait<0>();
  if (kVariant != no_pin_after && kVariant != no_pins) pin(sums);

  float results[kSums];
  RADDLE_UNROLL
  for (int i = 0; i < kSums; ++i) results[i] = 2 * (kVariant == early_read && i == 0 ? peeked : sums[i]);
  RADDLE_UNROLL
  for (int i = 0; i < kSums; ++i) arch::store_global(params.out + i * kWarpgroupSize + arch::thread_index(), results[i]);
}
)";

inline raddle::detail::KernelSource source(const std::string& variant) {
  return {"mainloop", "#define VARIANT " + variant + kKernel, 90};
}

}  // namespace accumulator_fence
