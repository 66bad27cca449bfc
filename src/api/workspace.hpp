#pragma once

#include <cstddef>
#include <memory>

#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle::detail {

/// A call's scratch: the caller's, or else on the host its own.
class CallWorkspace {
 public:
  CallWorkspace(const Options& options, std::size_t bytes, Device device);

  /// Null if the call needs none, or if the `cuda` back end is to use its own.
  [[nodiscard]] void* get() const { return address_; }

 private:
  std::unique_ptr<std::byte[]> own_;
  void* address_ = nullptr;
};

}  // namespace raddle::detail
