// Layouts, swizzles, and tiles in shared memory.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/layouts.cuh"

namespace raddle::device {

using detail::ceil_div, detail::kWarpgroupSize, detail::kWarpSize, detail::SharedAddress, detail::Vector;
using detail::arch::load_shared, detail::arch::shared_base, detail::arch::store_shared;
using detail::layout::at, detail::layout::composition, detail::layout::make_layout, detail::layout::tuple;
using detail::layout::Layout, detail::layout::Swizzle, detail::layout::SwizzledLayout;
using raddle::DType;

/// A row-major tile, swizzled as TMA writes it and as WGMMA reads it. It starts on a multiple of 1024 bytes. Rows of
/// more than 128 bytes are cut into slabs of that width, which lie one after another.
template <DType Type, int Rows, int Columns>
struct SharedTile {
  static constexpr detail::TileShape kShape = detail::tile_shape(Rows, Columns, true, Type);
  static constexpr SwizzledLayout kLayout = detail::shared_layout(kShape);  ///< (row, column) -> byte
  static constexpr int kBytes = kShape.bytes();

  static RADDLE_DEVICE SharedAddress address(SharedAddress tile, int row, int column) {
    return tile + static_cast<SharedAddress>(at<kLayout>(row, column));
  }
};

}  // namespace raddle::device
