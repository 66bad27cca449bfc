// The accumulators of a whole tile, on their way into the epilogue.
#pragma once

#include "kernels/gemm/reduction/serial.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

/// A lane's own accumulators and, if it finishes a shared tile, the other sharers' in the workspace. They are added a
/// few fragments at a time, as the epilogue asks for them. Adding them in place would be simpler, but ptxas then moves
/// all of WGMMA's registers aside, for every tile.
template <const TileConfig& Config, const ElementwiseConfig& Output, class TileAcc>
class WholeTile {
 public:
  using Packed = typename ElementwiseEpilogue<Output>::Packed;

  RADDLE_DEVICE WholeTile(const TileAcc& acc, const OtherPartials& others, const GemmParams& params, int cta_rank,
                          const ElementwiseEpilogue<Output>& elementwise, TileOrigin origin, Lane lane)
      : acc_(acc),
        others_(others),
        params_(params),
        cta_rank_(cta_rank),
        elementwise_(elementwise),
        origin_(origin),
        lane_(lane) {}

  [[nodiscard]] RADDLE_DEVICE RowPlace place(int fragment) const {
    return {origin_.moved(lane_.row + TileAcc::row(fragment), lane_.column), TileAcc::column(fragment),
            kKeepsRows ? &kept_ : nullptr};
  }

  /// The elements of D for `Count` fragments from `first` on. If `Staged`, they replace those of the staged residual.
  /// Calls come in the order of the fragments.
  template <int Count, bool Staged = false>
  RADDLE_DEVICE void finish(int first, Packed* packed) const {
    typename ElementwiseEpilogue<Output>::Scaled scaled[Count];
    if (others_.who.count > 1) {
      AccFragment<T> totals[Count];
      add_up(first, totals);
      RADDLE_UNROLL
      for (int i = 0; i < Count; ++i) {
        scaled[i] = elementwise_.scale(totals[i]);
        // Keeps a scaling in each branch. In the other it doubles as the copy out of WGMMA's registers.
        if constexpr (sizeof(T) == 4) arch::pin_registers<Fragment::kColumns>(scaled[i].values);
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < Count; ++i) scaled[i] = elementwise_.scale(acc_.frag(first + i));
    }
    RADDLE_UNROLL
    for (int i = 0; i < Count; ++i) {
      if constexpr (Staged) {
        packed[i] = elementwise_.finish(scaled[i], place(first + i), lane_.index, packed[i]);
      } else {
        packed[i] = elementwise_.finish(scaled[i], place(first + i), lane_.index);
      }
    }
  }

 private:
  using T = typename TileAcc::Value;

  /// A curve's batches are small, and the barriers between them would make each load the vector again.
  static constexpr bool kKeepsRows =
      Config.uses_wgmma() && Config.grouped == Grouped::none && Output.is_costly() && Output.row_vectors() == 1;

  [[nodiscard]] RADDLE_DEVICE const AccFragment<T>* first_frag_of(int slot) const {
    return partial_tile<T>(Config, params_, slot, cta_rank_) + first_frag(Config.tile_n, lane_);
  }

  static RADDLE_DEVICE AccFragment<T> load(const AccFragment<T>* frags, int fragment) {
    return load_partial(frags + frag_offset<TileAcc>(Config.tile_n, fragment));
  }

  /// In the order of the sharers, whichever of them does this. The first two commute, so a load can always come first.
  template <int Count>
  RADDLE_DEVICE void add_up(int first, AccFragment<T> (&totals)[Count]) const {
    const AccFragment<T>* frags = first_frag_of(others_.first_slot);
    RADDLE_UNROLL
    for (int i = 0; i < Count; ++i) totals[i] = load(frags, first + i);
    RADDLE_NO_UNROLL
    for (int sharer = 1; sharer < others_.who.count; ++sharer) {
      if (sharer == max(others_.own, 1)) {
        RADDLE_UNROLL
        for (int i = 0; i < Count; ++i) add_to(totals[i], acc_.frag(first + i));
      } else {
        frags = first_frag_of(others_.who.first + sharer);
        RADDLE_UNROLL
        for (int i = 0; i < Count; ++i) add_to(totals[i], load(frags, first + i));
      }
    }
  }

  const TileAcc& acc_;
  const OtherPartials& others_;
  const GemmParams& params_;
  int cta_rank_;
  const ElementwiseEpilogue<Output>& elementwise_;
  TileOrigin origin_;
  Lane lane_;
  mutable Vector<u32, 2> kept_{};
};

}  // namespace raddle::detail
