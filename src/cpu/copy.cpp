#include "src/cpu/copy.hpp"

#include <cstring>

namespace raddle::detail::cpu {
namespace {

template <std::int64_t kBytes>
void copy_axes(std::span<const CopyAxis> axes, const std::byte* source, std::byte* target) {
  const CopyAxis axis = axes.back();
  for (std::int64_t index = 0; index < axis.extent; ++index) {
    const std::byte* const from = source + index * axis.source_stride * kBytes;
    std::byte* const to = target + index * axis.target_stride * kBytes;
    if (axes.size() == 1) {
      std::memcpy(to, from, kBytes);
    } else {
      copy_axes<kBytes>(axes.first(axes.size() - 1), from, to);
    }
  }
}

}  // namespace

void run(const Copy& copy) {
  const int bytes = size_of(copy.dtype);
  const auto function = bytes == 1   ? copy_axes<1>
                        : bytes == 2 ? copy_axes<2>
                        : bytes == 4 ? copy_axes<4>
                                     : copy_axes<8>;
  function(copy.axes, copy.source, copy.target);
}

}  // namespace raddle::detail::cpu
