// One gemm() call, set up, run and checked the same way on every device.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <string>

#include "raddle/raddle.hpp"
#include "tests/support/scales.hpp"

namespace raddle::detail {
struct Assembly;
}  // namespace raddle::detail

namespace raddle::test {

enum class Values : unsigned char {
  integers,  // small enough for every sum to be exact, so D must be the reference, rounded once
  reals,     // D must be within the error bound of f32 sums, or f64 ones
};

struct Case {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 0;  // 0 for rank 2
  Storage a{};
  Storage b{.order = Order::column};
  Storage d{.dtype = DType::f32};
  std::optional<Storage> c{};
  bool c_is_d = false;
  std::optional<Storage> bias{};  // a row gives one value a column, and a column one a row
  double alpha = 1;
  double beta = 0;
  bool scalars_on_device = false;
  Activation activation = Activation::none;
  Values values = Values::integers;
  unsigned seed = 1;
  Options options{};
  std::optional<ScaleCase> scales{};
  float output_scale = 1;
  bool amax = false;
};

std::string describe(const Case& spec);

/// The inputs start out random and D as NaN. A test may change either before it runs.
class Trial {
 public:
  Trial(Device device, Case given);

  /// Uploads, multiplies with a workspace of NaN, downloads and checks.
  [[nodiscard]] testing::AssertionResult passes();
  /// Whether the call throws such an Error, with `words` in its message, and leaves D as it was.
  [[nodiscard]] testing::AssertionResult is_refused(Error::Kind kind, std::string_view words = {});

  /// The pieces of passes(). check() compares D's image with the reference for the inputs as they were uploaded.
  void upload();
  [[nodiscard]] Epilogue epilogue() const;
  void launch(const Options& options) const { gemm(a.view(), b.view(), d.view(), epilogue(), options); }
  [[nodiscard]] testing::AssertionResult check() const;

  [[nodiscard]] Plan plan() const { return raddle::plan(a.view(), b.view(), d.view(), epilogue(), spec.options); }
  [[nodiscard]] detail::Assembly assembly() const;

  Case spec;
  Tensor a;
  Tensor b;
  Tensor d;
  std::optional<Tensor> c;
  std::optional<Tensor> bias;
  std::optional<ScaleTensors> scales;

 private:
  [[nodiscard]] testing::AssertionResult run();
  [[nodiscard]] testing::AssertionResult explained(testing::AssertionResult result) const;

  Tensor scalars_;
  Tensor amax_;
  std::optional<Tensor> d_before_;  // if C is D
};

/// The options with an allocator that leaves what it gives in `workspace`, whose guards can then be checked.
Options with_guarded_workspace(Options options, Device device, std::optional<Tensor>& workspace);

}  // namespace raddle::test
