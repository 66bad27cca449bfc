// How an inadmissible operation is refused, and the arithmetic that refuses to overflow.
#pragma once

#include "raddle/layout/portability.hpp"

#if !defined(__CUDACC_RTC__)
#include <stdexcept>
#include <string>
#endif

namespace raddle::detail::layout {

#if !defined(__CUDACC_RTC__)
class LayoutError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};
#endif

// Throws on the host and traps on the device. Not constexpr, so reaching it in a constant expression is a compile
// error that points at the message. Each {} in `message` takes the next value.
#if defined(__CUDACC_RTC__) || (defined(__CUDACC__) && defined(__CUDA_ARCH__))
RADDLE_LAYOUT_FN inline void refuse(const char* /*message*/, Int /*a*/ = 0, Int /*b*/ = 0, Int /*c*/ = 0) { __trap(); }
#else
[[noreturn]] RADDLE_LAYOUT_FN inline void refuse(const char* message, Int a = 0, Int b = 0, Int c = 0) {
  std::string text = message;
  for (const Int value : {a, b, c}) {
    if (const auto slot = text.find("{}"); slot != std::string::npos) text.replace(slot, 2, std::to_string(value));
  }
  throw LayoutError(text);
}
#endif

// Results stay within +-kMaxInt, so negating one is always safe.
RADDLE_LAYOUT_FN constexpr Int magnitude(Int a) {
  if (a < -kMaxInt) refuse("overflow: the magnitude of {} does not fit in 64 bits", a);
  return a < 0 ? -a : a;
}

RADDLE_LAYOUT_FN constexpr Int checked_add(Int a, Int b) {
  if (b > 0 ? a > kMaxInt - b : a < -kMaxInt - b) refuse("overflow: {} + {} does not fit in 64 bits", a, b);
  return a + b;
}

RADDLE_LAYOUT_FN constexpr Int checked_mul(Int a, Int b) {
  if (b != 0 && magnitude(a) > kMaxInt / magnitude(b)) refuse("overflow: {} * {} does not fit in 64 bits", a, b);
  return a * b;
}

}  // namespace raddle::detail::layout
