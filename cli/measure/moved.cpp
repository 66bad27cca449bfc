#include "cli/measure/moved.hpp"

#include <algorithm>

namespace raddle::detail::cli {
namespace {

Bytes room_for(const View& view) { return Bytes(static_cast<std::size_t>(element_count(view) * size_of(view.dtype))); }

i64 offset_in(const View& view, i64 row, i64 column) { return row * view.strides[0] + column * view.strides[1]; }

template <class Visit>
void for_each_element(const Move& move, const Visit& visit) {
  for (i64 row = 0; row < move.m; ++row) {
    for (i64 column = 0; column < move.n; ++column) visit(row, column);
  }
}

Moved transposed(const Move& move, const MoveViews& views, const Bytes& source) {
  Bytes target = room_for(views.target);
  const int size = size_of(move.source.type);
  for_each_element(move, [&](i64 i, i64 j) {
    std::copy_n(source.data() + size * offset_in(views.source, i, j), size,
                target.data() + size * offset_in(views.target, j, i));
  });
  return {std::move(target), {}};
}

Moved quantized(const Move& move, Block block, const MoveViews& views, const Bytes& source) {
  const DType type = move.target.type;
  std::vector<float> scales(static_cast<std::size_t>(element_count(views.scales)), 0x1p-126F);
  const auto scale_at = [&](i64 row, i64 column) -> float& {
    const auto place = [](i64 index, int side) { return side == Block::kAll ? 0 : index / side; };
    return scales[static_cast<std::size_t>(
        offset_in(views.scales, place(row, block.rows), place(column, block.columns)))];
  };
  const auto value_at = [&](i64 row, i64 column) {
    return static_cast<float>(load(source.data(), move.source.type, offset_in(views.source, row, column)));
  };
  for_each_element(move, [&](i64 row, i64 column) {
    float& scale = scale_at(row, column);
    scale = std::max(scale, std::abs(value_at(row, column)) / largest_finite(type));
  });
  Moved moved{room_for(views.target), room_for(views.scales)};
  for_each_element(move, [&](i64 row, i64 column) {
    store_bits(moved.target.data(), type, offset_in(views.target, row, column),
               narrow_to_fp8(type, value_at(row, column) / scale_at(row, column)));
  });
  std::copy_n(reinterpret_cast<const std::byte*>(scales.data()), moved.scales.size(), moved.scales.data());
  return moved;
}

}  // namespace

Moved expected_move(const Move& move, const Bytes& source) {
  const MoveViews views = unbound_views(move, Device::cpu());
  return move.block ? quantized(move, *move.block, views, source) : transposed(move, views, source);
}

}  // namespace raddle::detail::cli
