#include "src/ops/user_kernel/tensor_map.hpp"

#include "src/core/checks.hpp"

namespace raddle::detail {

TensorMapSpec checked_spec(const TensorMapArgument& map, const std::string& name) {
  const auto& [tensor, box, swizzle] = map;
  const auto rank = static_cast<std::size_t>(tensor.rank);
  const int element = size_of(tensor.dtype);
  if (rank < 1 || rank > 3 || box.size() != rank) {
    refuse("{} has {} axes and its box has {}, but both must have 1, 2 or 3", name, rank, box.size());
  }
  if (element > 4) refuse("{} has elements of {} bytes, but a tensor map's have at most 4", name, element);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % 16 != 0) {
    refuse("{} starts at {}, but TMA needs a multiple of 16 bytes", name, tensor.data);
  }
  TensorMapSpec spec{tensor.data, tensor.dtype, false, {1, 1, 1}, {16, 16}, {1, 1, 1}, swizzle};
  for (std::size_t inner = 0; inner < rank; ++inner) {
    const std::size_t axis = rank - 1 - inner;
    const std::int64_t extent = tensor.shape[axis];
    const std::int64_t stride = tensor.strides[axis] * element;
    if (extent < 1) refuse("{} is {}, but a tensor map cannot be empty", name, shape_of(tensor));
    if (box[axis] < 1 || box[axis] > 256)
      refuse("{}'s box has an extent of {}, but each must be 1 to 256", name, box[axis]);
    spec.extents[inner] = static_cast<u64>(extent);
    spec.box[inner] = static_cast<u32>(box[axis]);
    if (extent == 1) continue;
    if (inner == 0 ? stride != element : stride < 0 || stride % 16 != 0 || stride >= kTmaStrideLimit) {
      refuse(
          "{}'s axis {} has a stride of {} bytes, but TMA needs a contiguous last axis, and multiples of 16 bytes "
          "for the others",
          name, axis, stride);
    }
    if (inner > 0) spec.stride_bytes[inner - 1] = static_cast<u64>(stride);
  }
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    refuse("{}'s swizzle is {} bytes, but it must be 0, 32, 64 or 128", name, swizzle);
  }
  const int row = box.back() * element;
  if (row % 16 != 0 || (swizzle != 0 && row != swizzle)) {
    refuse(
        "{}'s box has rows of {} bytes, but they must be a multiple of 16, and as long as the swizzle if there is one",
        name, row);
  }
  return spec;
}

}  // namespace raddle::detail
