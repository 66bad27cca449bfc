#include "raddle/copy.hpp"

#include <algorithm>
#include <array>

#include "src/api/run_routine.hpp"
#include "src/cpu/copy.hpp"
#include "src/joined.hpp"

namespace raddle {
namespace detail {
namespace {

/// `how` tells what was done to the source.
void run_copy(const ConstView& source, const char* how, const View& target, const Options& options) {
  check_view("target", target, target.device, "target");
  check_view("source", source, target.device, "target");
  if (source.rank != target.rank ||
      !std::equal(source.shape.begin(), source.shape.begin() + source.rank, target.shape.begin())) {
    refuse_gemm("the {}source is {} and the target is {}, but they must have one shape", how, shape_of(source),
                shape_of(target));
  }
  if (source.dtype != target.dtype) {
    refuse_gemm<Error::Kind::unsupported_type>("the source is {} and the target is {}, but they must have one type",
                                               name_of(source.dtype), name_of(target.dtype));
  }
  if (Axes(source).empty()) return;
  const std::array<NamedMemory, 2> memory{{{"source", source}, {"target", target, true}}};
  run_routine(
      memory, options, [&](const Gpu& gpu) { return plan_copy(simplify_copy(source, target), options.sm_limit, gpu); },
      [&] { cpu::run(simplify_copy(source, target)); });
}

ConstView permuted(const ConstView& source, std::span<const int> axes) {
  check_view("source", source, source.device, "source");
  constexpr std::array<int, kMaxRank> kOrder{0, 1, 2, 3, 4, 5, 6, 7};
  if (!std::is_permutation(axes.begin(), axes.end(), kOrder.begin(), kOrder.begin() + source.rank)) {
    refuse_gemm("axes is ({}), but it must name each of the source's {} axes once", joined(axes, ", "), source.rank);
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
  detail::refusing_as("copy", [&] { detail::run_copy(source, "", target, options); });
}

void transpose(const ConstView& source, const View& target, const Options& options) {
  detail::refusing_as("transpose", [&] {
    if (source.rank < 2) detail::refuse_gemm("the source has rank {}, but it must have at least 2 axes", source.rank);
    detail::run_copy(source.transposed(), "transposed ", target, options);
  });
}

void permute(const ConstView& source, std::span<const int> axes, const View& target, const Options& options) {
  detail::refusing_as("permute",
                      [&] { detail::run_copy(detail::permuted(source, axes), "permuted ", target, options); });
}

}  // namespace raddle
