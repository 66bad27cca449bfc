#include "src/ops/copy/lower.hpp"

#include <algorithm>
#include <array>

#include "raddle/copy.hpp"
#include "src/core/checks.hpp"
#include "src/core/joined.hpp"

namespace raddle {
namespace detail {

ValidCall<Copy> validate_copy(const ConstView& source, const char* how, const View& target, const Options& options) {
  check_options(options);
  check_view("target", target, target.device, "target");
  check_view("source", source, target.device, "target");
  if (source.rank != target.rank ||
      !std::equal(source.shape.begin(), source.shape.begin() + source.rank, target.shape.begin())) {
    refuse("the {}source is {} and the target is {}, but they must have one shape", how, shape_of(source),
           shape_of(target));
  }
  if (source.dtype != target.dtype) {
    refuse<Error::Kind::unsupported_type>("the source is {} and the target is {}, but they must have one type",
                                          name_of(source.dtype), name_of(target.dtype));
  }
  const auto misalignment = static_cast<int>(reinterpret_cast<std::uintptr_t>(target.data) % 16);
  ValidCall<Copy> call{{Axes(source), Axes(target), misalignment}, {}, target.device};
  call.arguments[CopySlot::source].address = source.data;
  call.arguments[CopySlot::target].address = target.data;
  return call;
}

namespace {

ConstView permuted(const ConstView& source, std::span<const int> axes) {
  check_view("source", source, source.device, "source");
  constexpr std::array<int, kMaxRank> kOrder{0, 1, 2, 3, 4, 5, 6, 7};
  if (!std::is_permutation(axes.begin(), axes.end(), kOrder.begin(), kOrder.begin() + source.rank)) {
    refuse("axes is ({}), but it must name each of the source's {} axes once", joined(axes, ", "), source.rank);
  }
  ConstView result = source;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    result.shape[axis] = source.shape[static_cast<std::size_t>(axes[axis])];
    result.strides[axis] = source.strides[static_cast<std::size_t>(axes[axis])];
  }
  return result;
}

}  // namespace
}  // namespace detail

void copy(const ConstView& source, const View& target, const Options& options) {
  const detail::CallName name("copy");
  detail::run(detail::validate_copy(source, "", target, options), options);
}

void transpose(const ConstView& source, const View& target, const Options& options) {
  const detail::CallName name("transpose");
  if (source.rank < 2) detail::refuse("the source has rank {}, but it must have at least 2 axes", source.rank);
  detail::run(detail::validate_copy(source.transposed(), "transposed ", target, options), options);
}

void permute(const ConstView& source, std::span<const int> axes, const View& target, const Options& options) {
  const detail::CallName name("permute");
  detail::run(detail::validate_copy(detail::permuted(source, axes), "permuted ", target, options), options);
}

}  // namespace raddle
