#include "src/api/workspace.hpp"

#include <cstring>

#include "src/plan/refuse.hpp"

namespace raddle::detail {

CallWorkspace::CallWorkspace(const Options& options, std::size_t bytes, Device device) {
  constexpr auto kOutOfMemory = Error::Kind::out_of_memory;
  if (bytes == 0) return;
  if (options.workspace != nullptr) {
    if (options.workspace_bytes < bytes) {
      refuse_gemm("workspace_bytes is {}, but this call needs {} bytes", options.workspace_bytes, bytes);
    }
    address_ = options.workspace;
  } else if (options.allocator) {
    address_ = options.allocator(bytes);
    if (address_ == nullptr) refuse_gemm<kOutOfMemory>("the allocator has no workspace of {} bytes to give", bytes);
  } else if (device.kind != Device::Kind::cuda) {
    static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= 16);
    own_.reset(new (std::nothrow) std::byte[bytes]);
    if (!own_) refuse_gemm<kOutOfMemory>("no memory for a workspace of {} bytes", bytes);
    address_ = own_.get();
    // NaN, so that no kernel gets to rely on fresh zeros.
    if (device.kind == Device::Kind::sim) std::memset(address_, 0xff, bytes);
  }
}

}  // namespace raddle::detail
