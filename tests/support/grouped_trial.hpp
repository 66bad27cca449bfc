// One grouped_gemm() call on small integers, so that every back end must be exact.
#pragma once

#include <utility>
#include <vector>

#include "tests/support/trial.hpp"

namespace raddle::test {

/// The axis that the groups divide.
enum class Form : unsigned char { rows, columns, depth, masked };

/// Where a group lies on that axis.
using Range = std::pair<std::int64_t, std::int64_t>;

struct GroupedCase {
  Form form = Form::rows;
  std::vector<std::int64_t> numbers{};
  Groups::Kind kind = Groups::Kind::sizes;
  std::int64_t tokens = -1;  // the divided axis; by default what the sizes add up to
  std::int64_t n = 136;      // the other two axes: of the weights, in the forward pass
  std::int64_t k = 200;
  std::vector<Range> ranges{};  // what the numbers should mean, unless they are good sizes
  int report = 0;
  Storage a{};
  Storage b{};
  Storage d{};
  Storage index{.dtype = DType::i32};
  bool bias = false;
  bool accumulate = false;  // C is D, and beta is 1
  Options options{};
  std::optional<ScaleCase> scales{};
};

class GroupedTrial {
 public:
  GroupedTrial(Device device, GroupedCase given);

  /// Uploads, multiplies with a workspace of NaN, downloads and checks.
  [[nodiscard]] testing::AssertionResult passes();

  /// Writes new good sizes, of which there are as many as before.
  void set_sizes(const std::vector<std::int64_t>& sizes);
  /// The pieces of passes().
  void upload();
  void launch(const Options& options) const;
  [[nodiscard]] testing::AssertionResult check();

  /// With the number of groups as the first extent, which may be 0.
  [[nodiscard]] View view(const Tensor& tensor) const;
  [[nodiscard]] Groups groups() const;

  GroupedCase spec;
  std::int64_t count;
  Tensor a;
  Tensor b;
  Tensor d;
  std::optional<ScaleTensors> scales;

 private:
  [[nodiscard]] double expected(Index at) const;

  Tensor bias_;
  Tensor numbers_;
  Tensor report_;
  Tensor before_;
};

void fill_with_integers(Tensor& tensor, unsigned seed);

/// Whether D's image has these values, or NaN where they are NaN, and nothing beside it was written.
template <class Expected>
testing::AssertionResult holds(const Tensor& d, Expected expected) {
  testing::AssertionResult result =
      d.padding_intact() ? testing::AssertionSuccess() : testing::AssertionFailure() << "memory beside D was written";
  d.for_each([&](Index at) {
    if (!result) return;
    const double value = expected(at);
    if (d.get(at) == value || (value != value && d.get(at) != d.get(at))) return;
    result = testing::AssertionFailure() << "D[" << at.batch << ',' << at.row << ',' << at.column << "] is "
                                         << d.get(at) << ", not " << value;
  });
  return result;
}

}  // namespace raddle::test
