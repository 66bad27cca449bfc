#include "src/core/checks.hpp"

#include <fmt/format.h>

#include <span>

#include "src/core/joined.hpp"

namespace raddle::detail {
namespace {

std::string strides_of(const ConstView& view) {
  return fmt::format("({})", joined(std::span(view.strides).first(static_cast<std::size_t>(view.rank)), ", "));
}

void check_not_negative(Name name, int value) {
  if (value < 0) refuse("{} is {}, but it must be positive, or 0 to leave it open", name, value);
}

void check_device(Name name, Device device) {
  if (device.kind > Device::Kind::sim) {
    refuse("{}'s device kind is {}, but it must be cpu, cuda or sim", name, static_cast<int>(device.kind));
  }
  if (device.index < 0 || (device.kind != Device::Kind::cuda && device.index != 0)) {
    refuse("{}'s device index is {}, but it must be 0, or the number of a GPU", name, device.index);
  }
}

}  // namespace

std::string shape_of(const ConstView& view) {
  if (view.rank < 1 || view.rank > kMaxRank) return fmt::format("of rank {}", view.rank);
  return joined(std::span(view.shape).first(static_cast<std::size_t>(view.rank)), "x");
}

void check_options(const Options& options) {
  check_not_negative("sm_limit", options.sm_limit);
  check_not_negative("schedule.slices", options.schedule.slices);
  check_not_negative("schedule.raster_group", options.schedule.raster_group);
  check_enum("schedule.split", options.schedule.split);
  check_enum("schedule.raster", options.schedule.raster);
  const int arch = options.arch;
  if (arch != 0 && arch != 80 && arch != 86 && arch != 89 && arch != 90) {
    refuse("arch is {}, but it must be 80, 86, 89, 90, or 0 for the device's own", arch);
  }
  if (options.workspace == nullptr && options.workspace_bytes != 0) {
    refuse("workspace is null, but workspace_bytes is {}", options.workspace_bytes);
  }
}

void check_view(Name name, const ConstView& view, Device device, Name other) {
  if (view.rank < 0 || view.rank > kMaxRank) {
    refuse("{} has rank {}, but a view has 0 to {} axes", name, view.rank, kMaxRank);
  }
  if (static_cast<std::size_t>(view.dtype) >= names<DType>().size()) {
    refuse<Error::Kind::unsupported_type>("{}'s dtype is {}, which is no element type", name,
                                          static_cast<int>(view.dtype));
  }
  check_device(name, view.device);
  if (view.device != device) {
    refuse("{} is on {} and {} is on {}, but all operands must be on one device", name, device_name(view.device), other,
           device_name(device));
  }
  const Axes axes(view);
  for (const Axes::Axis& axis : axes) {
    if (axis.extent < 0 || axis.extent > kMaxExtent) {
      refuse("{} is {}, but each extent must be from 0 to {}", name, shape_of(view), kMaxExtent);
    }
  }
  if (!reach_of(axes)) {
    refuse("{} is {} with strides {}, but its byte offsets must fit in 63 bits", name, shape_of(view),
           strides_of(view));
  }
}

Matrix checked_matrix(Name name, const ConstView& view, Device device, int least_rank, Name other) {
  if (view.rank < least_rank || view.rank > 3) {
    refuse("{} has rank {}, but it must have rank {}{}2 or 3", name, view.rank, least_rank == 0 ? "0, " : "",
           least_rank <= 1 ? "1, " : "");
  }
  check_view(name, view, device, other);
  return matrix_of(view);
}

Matrix matrix_of(const ConstView& view) {
  std::array<std::int64_t, 3> extents{1, 1, 1};
  std::array<std::int64_t, 3> strides{};
  const auto rank = static_cast<std::size_t>(view.rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    extents[3 - rank + axis] = view.shape[axis];
    strides[3 - rank + axis] = view.strides[axis];
  }
  return Matrix{view.dtype, extents[1], extents[2], extents[0],
                strides[1], strides[2], strides[0], reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0}
      .canonical();
}

}  // namespace raddle::detail
