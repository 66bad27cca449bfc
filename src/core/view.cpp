#include "raddle/view.hpp"

#include <string>

#include "raddle/error.hpp"
#include "raddle/gemm.hpp"

namespace raddle {

void detail::check_rank(std::size_t extents, std::size_t strides) {
  using std::to_string;
  if (extents != strides) {
    throw Error(Error::Kind::invalid_argument, "view: there are " + to_string(extents) + " extents and " +
                                                   to_string(strides) + " strides, but each extent needs one stride");
  }
  if (extents > kMaxRank) {
    throw Error(Error::Kind::invalid_argument,
                "view: the rank is " + to_string(extents) + ", but it may be at most " + to_string(kMaxRank));
  }
}

Scalar Scalar::on_device(const float* address) { return at(address, DType::f32); }
Scalar Scalar::on_device_f64(const double* address) { return at(address, DType::f64); }

Scalar Scalar::at(const void* address, DType dtype) {
  if (address == nullptr) {
    throw Error(Error::Kind::invalid_argument, "Scalar::on_device: the address is null, but it must point to a number");
  }
  Scalar scalar = 0.0;
  scalar.address_ = address;
  scalar.dtype_ = dtype;
  return scalar;
}

}  // namespace raddle
