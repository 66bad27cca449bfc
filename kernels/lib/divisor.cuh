#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail {

/// A run-time divisor, from 1 to 2^31 - 1, prepared on the host so that the GPU divides with one multiplication.
/// Dividends are under 2^31.
class Divisor {
 public:
  constexpr Divisor() = default;

  constexpr explicit Divisor(int divisor) : value_(divisor) {
    while ((i64{1} << (shift_ - 31)) < divisor) ++shift_;
    multiplier_ = static_cast<u32>(ceil_div(u64{1} << shift_, static_cast<u64>(divisor)));
  }

  [[nodiscard]] constexpr int value() const { return value_; }

  friend constexpr int operator/(int dividend, const Divisor& divisor) {
    return static_cast<int>((u64{static_cast<u32>(dividend)} * divisor.multiplier_) >> divisor.shift_);
  }
  friend constexpr int operator%(int dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }

 private:
  int value_ = 1;
  u32 multiplier_ = 1U << 31;
  int shift_ = 31;
};

/// For a divisor that only the GPU knows, and that it uses once.
class PlainDivisor {
 public:
  constexpr explicit PlainDivisor(int divisor = 1) : value_(static_cast<u32>(divisor)) {}

  [[nodiscard]] constexpr int value() const { return static_cast<int>(value_); }

  friend constexpr int operator/(int dividend, PlainDivisor by) {
    return static_cast<int>(static_cast<u32>(dividend) / by.value_);
  }
  friend constexpr int operator%(int dividend, PlainDivisor by) {
    return static_cast<int>(static_cast<u32>(dividend) % by.value_);
  }

 private:
  u32 value_;
};

}  // namespace raddle::detail
