// While a tile is multiplied, L1 fetches the vectors that its epilogue will read.
#pragma once

#include "kernels/gemm_sm90/epilogue/config.cuh"
#include "kernels/lib/epilogue/inputs.cuh"

namespace raddle::detail {

/// The GPU often drops a prefetch, so this copies a word of each sector to where nobody looks. Of 16-bit elements it
/// takes only those with a neighbour on both sides, which keeps that word within the vector.
template <const StoreConfig& Config, DType Type, bool PerRow>
RADDLE_DEVICE void prefetch_vector(const EpilogueParams& params, const Strided<const void>& vector, TileOrigin origin) {
  constexpr int kLength = PerRow ? Config.row_blocks * kWgmmaRows : Config.tile_n;
  constexpr u32 kMargin = size_of(Type) == 2 ? 1 : 0;
  const int index = min(arch::thread_index() % kWarpgroupSize * (32 / size_of(Type)), kLength - 1);
  const TileOrigin element = origin.moved(index, index);
  const u32 extent = PerRow ? params.m : params.n;
  const u32 wanted = Config.source_of(PerRow ? Side::a : Side::b, PerRow ? element.row : element.column, extent);
  const u32 place = max(min(wanted, extent - 1 - kMargin), kMargin);
  const auto address = __builtin_bit_cast(u64, EpilogueInputs<kPart<ElementwiseConfig, Config>>::template address<Type>(
                                                   vector, origin, PerRow ? place : 0, PerRow ? 0 : place));
  const bool safe = kMargin == 0 || (extent > 2 && (PerRow ? vector.row_stride : vector.column_stride) == 1);
  arch::copy_word_async(arch::shared_base() + static_cast<u32>(Config.sink_offset),
                        __builtin_bit_cast(const void*, address & ~u64{3}), safe);
}

/// For a warpgroup's part of a tile, which starts at `origin`.
template <const StoreConfig& Config>
RADDLE_DEVICE void prefetch_vectors(const EpilogueParams& params, TileOrigin origin) {
  using Kind = ExtraConfig::Kind;

  if constexpr (Config.scaling == Scaling::row) {
    prefetch_vector<Config, DType::f32, true>(params, params.a_scales, origin);
    prefetch_vector<Config, DType::f32, false>(params, column_scales(params), origin);
  }
  if constexpr (Config.bias != Bias::none) {
    prefetch_vector<Config, Config.bias_type, Config.bias == Bias::per_row>(params, params.bias, origin);
  }
  unrolled(Between<0, kMostExtras>{}, [&]<int Index>(Constant<Index>) {
    constexpr ExtraConfig kExtra = Config.extras[Index];
    if constexpr (kExtra.kind == Kind::per_row || kExtra.kind == Kind::per_column) {
      prefetch_vector<Config, kExtra.type, kExtra.kind == Kind::per_row>(params, params.extras[Index].matrix, origin);
    }
  });
}

/// Before the block gives up its shared memory.
RADDLE_DEVICE void finish_prefetches() {
  arch::commit_copies();
  arch::wait_for_copies<0>();
}

}  // namespace raddle::detail
