// A 128-bit hash. It tells honest inputs apart and detects damage; file ownership is what keeps out forgeries.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace raddle::detail {

class Digest {
 public:
  static constexpr std::size_t kHexDigits = 32;

  /// Moving the border between two pieces changes the result.
  Digest& add(std::string_view piece);

  [[nodiscard]] std::string hex() const;
  [[nodiscard]] std::uint64_t folded() const { return state_[0] ^ state_[1]; }

 private:
  std::array<std::uint64_t, 2> state_{};
};

}  // namespace raddle::detail
