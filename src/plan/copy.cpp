#include "src/plan/copy.hpp"

#include <algorithm>
#include <cstdlib>

#include "raddle/layout/coalesce.hpp"
#include "raddle/layout/composition.hpp"
#include "src/plan/repack.hpp"

namespace raddle::detail {
namespace {

/// The same function, with a leaf boundary wherever `other` has one too.
layout::Layout cut_like(const layout::Layout& one, const layout::Layout& other) {
  layout::Layout identity;
  layout::Int stride = 1;
  for (int leaf = 0; leaf < other.leaf_count(); stride *= other.extent(leaf++))
    identity.append(other.extent(leaf), stride);
  return composition(one, identity);
}

/// Neighbouring axes merge where both layouts continue across them.
std::vector<CopyAxis> merged(const std::vector<CopyAxis>& axes) {
  if (axes.size() < 2) return axes;
  layout::Layout source;
  layout::Layout target;
  for (const CopyAxis& axis : axes) {
    source.append(axis.extent, axis.source_stride);
    target.append(axis.extent, axis.target_stride);
  }
  source = cut_like(coalesce(source), coalesce(target));
  target = cut_like(coalesce(target), source);
  std::vector<CopyAxis> fewer;
  for (int leaf = 0; leaf < source.leaf_count(); ++leaf) {
    if (source.extent(leaf) > kMaxExtent) return axes;
    fewer.push_back({source.extent(leaf), source.stride(leaf), target.stride(leaf)});
  }
  return fewer;
}

bool is_whole_words(std::int64_t elements, DType type) { return elements * size_of(type) % 16 == 0; }

}  // namespace

Copy simplify_copy(const ConstView& source, const View& target) {
  Copy copy{source.dtype, static_cast<const std::byte*>(source.data), static_cast<std::byte*>(target.data), {}};
  for (std::size_t index = 0; index < static_cast<std::size_t>(source.rank); ++index) {
    CopyAxis axis{source.shape[index], source.strides[index], target.strides[index]};
    if (axis.extent == 1) continue;
    if (axis.target_stride < 0) {
      copy.source += (axis.extent - 1) * axis.source_stride * size_of(copy.dtype);
      copy.target += (axis.extent - 1) * axis.target_stride * size_of(copy.dtype);
      axis = {axis.extent, -axis.source_stride, -axis.target_stride};
    }
    copy.axes.push_back(axis);
  }
  std::ranges::sort(copy.axes, {}, &CopyAxis::target_stride);
  copy.axes = merged(copy.axes);
  if (copy.axes.size() < 2) copy.axes.resize(2);
  return copy;
}

Routine plan_copy(Copy copy, int sm_limit, const Gpu& gpu) {
  // A tile spans the target's fastest axis and the source's. If they are one, it spans the longest other too.
  std::vector<CopyAxis>& axes = copy.axes;
  const auto fastest = std::ranges::min_element(axes, {}, [](const CopyAxis& axis) {
    return axis.source_stride == 0 ? INT64_MAX : std::abs(axis.source_stride);
  });
  const bool transposes = fastest != axes.begin();
  std::iter_swap(axes.begin() + 1,
                 transposes ? fastest : std::ranges::max_element(axes.begin() + 1, axes.end(), {}, &CopyAxis::extent));
  const Matrix target{copy.dtype, axes[1].extent, axes[0].extent, 1, axes[1].target_stride, axes[0].target_stride};
  const Matrix lines{copy.dtype, axes[1].extent, axes[0].extent, 1, axes[1].source_stride, axes[0].source_stride};
  const Matrix source = transposes ? lines.transposed() : lines;

  const bool whole_words = reinterpret_cast<std::uintptr_t>(copy.target) % 16 == 0 && axes[0].target_stride == 1 &&
                           is_whole_words(axes[0].extent, copy.dtype) &&
                           std::all_of(axes.begin() + 1, axes.end(),
                                       [&](auto& axis) { return is_whole_words(axis.target_stride, copy.dtype); });
  const KernelConfig kernel = repack_kernel(copy.dtype, transposes, whole_words, gpu);
  std::int64_t tiles = repack_tiling(kernel, source, target).tiles;
  for (const CopyAxis& axis : std::span(axes).subspan(2)) tiles = std::min(tiles, kMaxExtent + 1) * axis.extent;
  if (tiles > kMaxExtent) refuse_gemm("these layouts take {} tiles or more, but the limit is {}", tiles, kMaxExtent);

  RepackParams params = repack_params(kernel, source, target);
  params.source.data = copy.source;
  params.target.data = copy.target;
  params.tiles = static_cast<int>(tiles);
  for (const CopyAxis& axis : std::span(axes).subspan(2)) {
    params.outer[params.outer_count++] = {Divisor(static_cast<int>(axis.extent)), axis.source_stride,
                                          axis.target_stride};
  }
  return single_launch(kernel, tiles, params, sm_limit, gpu);
}

}  // namespace raddle::detail
