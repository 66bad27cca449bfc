// Memory on any of the three devices.
#pragma once

#include <cstddef>
#include <memory>

#include "raddle/view.hpp"

namespace raddle::test {

/// Aligned to 256 bytes. Host pages are not touched until they are used, so a huge size costs nothing.
class Memory {
 public:
  Memory(Device device, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }
  void write(std::size_t offset, const void* source, std::size_t bytes);
  /// Waits for the GPU.
  void read(std::size_t offset, void* target, std::size_t bytes) const;
  void fill(unsigned char byte);

 private:
  Device device_;
  std::size_t bytes_;
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
};

/// All ones are NaN in every floating-point type.
inline constexpr unsigned char kPoison = 0xff;
inline constexpr std::size_t kGuardBytes = 1024;

}  // namespace raddle::test
