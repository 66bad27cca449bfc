#include "src/plan/checks.hpp"

#include <fmt/format.h>

#include <span>

#include "src/joined.hpp"

namespace raddle::detail {
namespace {

constexpr std::uintptr_t kVectorBytes = 16;

bool aligned(const void* pointer, std::uintptr_t power_of_two) {
  return (reinterpret_cast<std::uintptr_t>(pointer) & (power_of_two - 1)) == 0;
}

std::string strides_of(const ConstView& view) {
  return fmt::format("({})", joined(std::span(view.strides).first(static_cast<std::size_t>(view.rank)), ", "));
}

void check_not_negative(std::string_view name, int value) {
  if (value < 0) refuse_gemm("{} is {}, but it must be positive, or 0 to leave it open", name, value);
}

void check_device(std::string_view name, Device device) {
  if (device.kind > Device::Kind::sim) {
    refuse_gemm("{}'s device kind is {}, but it must be cpu, cuda or sim", name, static_cast<int>(device.kind));
  }
  if (device.index < 0 || (device.kind != Device::Kind::cuda && device.index != 0)) {
    refuse_gemm("{}'s device index is {}, but it must be 0, or the number of a GPU", name, device.index);
  }
}

std::string_view verb(Overlap found) {
  return found == Overlap::yes ? "overlaps" : "may overlap (the strides are too tangled to tell)";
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
    refuse_gemm("arch is {}, but it must be 80, 86, 89, 90, or 0 for the device's own", arch);
  }
  if (options.workspace == nullptr && options.workspace_bytes != 0) {
    refuse_gemm("workspace is null, but workspace_bytes is {}", options.workspace_bytes);
  }
}

void check_view(std::string_view name, const ConstView& view, Device device, std::string_view other) {
  if (view.rank < 0 || view.rank > kMaxRank) {
    refuse_gemm("{} has rank {}, but a view has 0 to {} axes", name, view.rank, kMaxRank);
  }
  if (view.dtype > DType::e5m2) {
    refuse_gemm<Error::Kind::unsupported_type>("{}'s dtype is {}, which is no element type", name,
                                               static_cast<int>(view.dtype));
  }
  check_device(name, view.device);
  if (view.device != device) {
    refuse_gemm("{} is on {} and {} is on {}, but all operands must be on one device", name, device_name(view.device),
                other, device_name(device));
  }
  const Axes axes(view);
  for (const Axes::Axis& axis : axes) {
    if (axis.extent < 0 || axis.extent > kMaxExtent) {
      refuse_gemm("{} is {}, but each extent must be from 0 to {}", name, shape_of(view), kMaxExtent);
    }
  }
  if (!reach_of(axes)) {
    refuse_gemm("{} is {} with strides {}, but its byte offsets must fit in 63 bits", name, shape_of(view),
                strides_of(view));
  }
}

Matrix checked_matrix(std::string_view name, const ConstView& view, Device device, int least_rank,
                      std::string_view other) {
  if (view.rank < least_rank || view.rank > 3) {
    refuse_gemm("{} has rank {}, but it must have rank {}{}2 or 3", name, view.rank, least_rank == 0 ? "0, " : "",
                least_rank <= 1 ? "1, " : "");
  }
  check_view(name, view, device, other);

  std::array<std::int64_t, 3> extents{1, 1, 1};
  std::array<std::int64_t, 3> strides{};
  const auto rank = static_cast<std::size_t>(view.rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    extents[3 - rank + axis] = view.shape[axis];
    strides[3 - rank + axis] = view.shape[axis] > 1 ? view.strides[axis] : 0;
  }
  Matrix matrix{.dtype = view.dtype, .rows = extents[1], .columns = extents[2], .batch = extents[0]};
  if (matrix.empty()) return matrix;

  matrix.batch_stride = strides[0];
  matrix.row_stride = strides[1];
  matrix.column_stride = strides[2];
  matrix.base_aligned = aligned(view.data, kVectorBytes);
  return matrix;
}

void check_pointer(std::string_view name, const void* pointer, DType type, Purpose purpose) {
  if (pointer == nullptr && purpose == Purpose::run) {
    refuse_gemm("{}'s pointer is null, but only an empty or unread operand's may be", name);
  }
  if (!aligned(pointer, static_cast<std::uintptr_t>(size_of(type)))) {
    refuse_gemm("{}'s pointer is {}, but it must be aligned to its {} elements' {} bytes", name, pointer, name_of(type),
                size_of(type));
  }
}

void check_distinct(std::string_view name, const ConstView& view) {
  if (const Overlap found = self_overlap(Axes(view)); found != Overlap::no) {
    refuse_gemm("{} is {} with strides {} and {} itself, but each of its elements needs an address of its own", name,
                shape_of(view), strides_of(view), verb(found));
  }
}

void check_apart(std::string_view written_name, const Footprint& written, std::string_view name,
                 const Footprint& other) {
  const Overlap found = overlap(written, other);
  if (found == Overlap::no) return;
  refuse_gemm("{0} (at {1:#x}) {2} {3} (at {4:#x}), but {0} is written and must share no byte with it{5}", written_name,
              written.address, verb(found), name, other.address,
              written_name == "D" && name == "C" ? ", unless C is exactly D" : "");
}

Footprint checked_workspace(const void* workspace, std::size_t bytes) {
  if (!aligned(workspace, kVectorBytes)) {
    refuse_gemm("the workspace is at {}, but it must be aligned to {} bytes", workspace, kVectorBytes);
  }
  if (bytes > INT64_MAX) refuse_gemm("workspace_bytes is {}, but it must fit in 63 bits", bytes);
  return byte_range(workspace, static_cast<std::int64_t>(bytes));
}

}  // namespace raddle::detail
