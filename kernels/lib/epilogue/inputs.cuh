// How an epilogue reads what joins the accumulators: matrices like D, and vectors along its rows or its columns.
#pragma once

#include "kernels/lib/epilogue/params.cuh"
#include "kernels/lib/tile/accumulators.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// Where value `index` of a lane's four lies, in the fragment that starts at `fragment`.
RADDLE_DEVICE TileOrigin frag_place(TileOrigin fragment, int lane, int index) {
  return fragment.moved(at<Fragment::kRow>(lane, index), at<Fragment::kColumn>(lane, index));
}

/// A place, as the number of columns from a corner. Where that number is a constant, so is the distance in memory, and
/// a whole row of fragments shares one pointer and one test of the edges.
struct RowPlace {
  TileOrigin corner;
  int across = 0;
  Vector<u32, 2>* kept = nullptr;  // if set, a row's first fragment leaves the lone row vector's elements here

  [[nodiscard]] RADDLE_DEVICE TileOrigin whole() const { return corner.moved(0, across); }
};

/// Every function gives a lane's four values of a fragment, and the whole warp calls it.
template <const ElementwiseConfig& Config>
class EpilogueInputs {
 public:
  template <DType Type>
  using Values = AccFragment<decltype(widen<Type>(0))>;

  RADDLE_DEVICE explicit EpilogueInputs(const EpilogueParams& params) : params_(params) {}

  /// A kernel parameter takes no register.
  [[nodiscard]] RADDLE_DEVICE u32 column_end(TileOrigin place) const {
    return Config.columns_end_early ? place.column_end : params_.n;
  }
  [[nodiscard]] RADDLE_DEVICE bool inside(TileOrigin place) const {
    return place.row < params_.m && place.column < column_end(place);
  }

  /// Zeros outside D, and unless `wanted`.
  template <DType Type, bool Aligned>
  [[nodiscard]] RADDLE_DEVICE Values<Type> matrix(const Strided<const void>& source, RowPlace fragment, int lane,
                                                  bool wanted) const {
    using Element = Bits<size_of(Type)>;
    constexpr bool kInPairs = Aligned && !Config.d_column_major;
    const i64 stride = kInPairs ? 1 : source.column_stride;
    Values<Type> values;
    RADDLE_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const TileOrigin corner = frag_place(fragment.corner, lane, i);
      const Element* const left = element_at<const Element>(source, corner) + fragment.across * stride;
      const int columns = wanted && corner.row < params_.m ? static_cast<int>(column_end(corner) - corner.column) : 0;
      Vector<Element, 2> bits{};
      if constexpr (kInPairs) {
        if (fragment.across + 1 < columns) bits = arch::load_global(reinterpret_cast<const Vector<Element, 2>*>(left));
      } else {
        if (fragment.across < columns) bits[0] = arch::load_global(left);
        if (fragment.across + 1 < columns) bits[1] = arch::load_global(left + stride);
      }
      values[i] = widen<Type>(bits[0]);
      values[i + 1] = widen<Type>(bits[1]);
    }
    return values;
  }

  /// An element for each row. Places are clamped rather than skipped, so that the compiler merges the
  /// loads of neighbouring fragments.
  template <DType Type>
  [[nodiscard]] RADDLE_DEVICE Values<Type> per_row(const Strided<const void>& source, RowPlace fragment,
                                                   int lane) const {
    const auto load = [&](int index) {
      const u32 row = Config.source_of(Side::a, frag_place(fragment.corner, lane, index).row, params_.m);
      return arch::load_global(address<Type>(source, fragment.corner, min(row, params_.m - 1), 0));
    };
    const auto values = [](Bits<size_of(Type)> upper, Bits<size_of(Type)> lower) {
      return Values<Type>{widen<Type>(upper), widen<Type>(upper), widen<Type>(lower), widen<Type>(lower)};
    };
    if constexpr (size_of(Type) == 8) {
      return values(load(0), load(2));
    } else {
      const bool loads = fragment.kept == nullptr || fragment.across == 0;
      const Vector<u32, 2> both = loads ? Vector<u32, 2>{load(0), load(2)} : *fragment.kept;
      if (fragment.kept != nullptr) *fragment.kept = both;
      return values(static_cast<Bits<size_of(Type)>>(both[0]), static_cast<Bits<size_of(Type)>>(both[1]));
    }
  }

  /// One load serves four fragments: each lane takes one of 32 columns, and passes it on.
  template <DType Type>
  [[nodiscard]] RADDLE_DEVICE Values<Type> per_column(const Strided<const void>& source, RowPlace fragment,
                                                      int lane) const {
    const int within = fragment.across % kWarpSize;
    const u32 column = Config.source_of(
        Side::b, fragment.corner.column + static_cast<u32>(fragment.across - within + lane), params_.n);
    const auto own = arch::load_global(address<Type>(source, fragment.corner, 0, min(column, params_.n - 1)));
    const auto take = [&](int index) {
      const int from = within + at<Fragment::kColumn>(lane, index);
      if constexpr (size_of(Type) == 2) {
        return from_lane(widen<Type>(own), from);
      } else {
        return widen<Type>(from_lane(own, from));
      }
    };
    const auto left = take(0);
    const auto right = take(1);
    return {left, right, left, right};
  }

  /// Rows of no group take the first group's, which is then ignored.
  template <DType Type>
  static RADDLE_DEVICE const Bits<size_of(Type)>* address(const Strided<const void>& source, TileOrigin tile, u32 row,
                                                          u32 column) {
    const int batch = Config.grouped == Grouped::m_grouped ? max(tile.batch, 0) : tile.batch;
    return element_at<const Bits<size_of(Type)>>(source, {row, column, batch});
  }

 private:
  const EpilogueParams& params_;
};

/// The scales of B's columns lie down a column of their own.
RADDLE_DEVICE Strided<const void> column_scales(const EpilogueParams& params) {
  return {params.b_scales.data, 0, params.b_scales.row_stride, params.b_scales.batch_stride};
}

}  // namespace raddle::detail
