#include "src/backend/cuda/backend.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <utility>

#include "src/backend/cuda/driver.hpp"
#include "src/core/names.hpp"

namespace raddle::detail::cuda {
namespace {

/// The engine only moves bits, so all that counts is their number, unless it is to round.
CUtensorMapDataType element_type(const TensorMapSpec& spec) {
  if (spec.round_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (size_of(spec.dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (size_of(spec.dtype) == 8) return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  return size_of(spec.dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

CUtensorMapSwizzle swizzle_mode(int bytes) {
  if (bytes == 0) return CU_TENSOR_MAP_SWIZZLE_NONE;
  return bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

TensorMap encode_anew(const TensorMapSpec& spec) {
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  constexpr cuuint64_t kLines = kRaggedLines;
  const auto [line_stride, batch_stride] = spec.stride_bytes;
  const std::array<cuuint64_t, 5> extents{spec.extents[0], spec.ragged ? kLines : spec.extents[1], spec.extents[2],
                                          2 * kLines, kLines + 1};
  const std::array<cuuint64_t, 4> strides{line_stride, batch_stride, line_stride, kTmaStrideLimit - line_stride};
  const std::array<cuuint32_t, 5> box{spec.box[0], spec.box[1], spec.box[2], 1, 1};
  CUtensorMap map{};
  // A miss fetches its own line only. With the next one too, an operand streams from DRAM up to 5% more slowly.
  const CUresult result = driver().cuTensorMapEncodeTiled(
      &map, element_type(spec), spec.ragged ? 5 : 3, const_cast<void*>(spec.base), extents.data(), strides.data(),
      box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(spec.swizzle_bytes),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return std::bit_cast<TensorMap>(map);
  throw_driver_error(
      result,
      fmt::format("encoding a tensor map ({} at {}, extents {}x{}x{}, strides of {} and {} bytes, box {}x{}x{}, "
                  "swizzle {})",
                  name_of(spec.dtype), spec.base, spec.extents[0], spec.extents[1], spec.extents[2],
                  spec.stride_bytes[0], spec.stride_bytes[1], spec.box[0], spec.box[1], spec.box[2],
                  spec.swizzle_bytes));
}

struct Encoded {
  TensorMap map{};
  TensorMapSpec spec;  // at first one without a box, which no launch asks for
};

}  // namespace

TensorMap encode_tensor_map(const TensorMapSpec& spec) {
  // A map depends on its spec alone, so it stays right whatever becomes of the memory. Sets of two keep the maps of one
  // launch from displacing each other.
  constexpr int kSetBits = 4;
  thread_local constinit std::array<std::array<Encoded, 2>, 1 << kSetBits> recent{};
  const std::uint64_t key = reinterpret_cast<std::uintptr_t>(spec.base) + spec.box[1];
  auto& [newer, older] = recent[key * 0x9e3779b97f4a7c15U >> (64 - kSetBits)];
  if (newer.spec == spec) return newer.map;
  if (older.spec == spec) return older.map;
  older = std::exchange(newer, {encode_anew(spec), spec});
  return newer.map;
}

}  // namespace raddle::detail::cuda
