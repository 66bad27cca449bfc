// copy, transpose and permute keep every bit, between any two layouts.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

using Extents = std::vector<std::int64_t>;

/// An array of random bytes, with more of them around and between its elements.
class Array {
 public:
  Array(Device device, DType type, const Extents& shape, const Extents& strides, int skew = 0)
      : origin_(static_cast<std::int64_t>(kGuardBytes) + skew * size_of(type) +
                span(shape, strides, -1) * size_of(type)),
        image_(static_cast<std::size_t>(origin_ + span(shape, strides, 1) * size_of(type)) + kGuardBytes),
        memory_(device, image_.size()),
        view_(memory_.data() + origin_, type, shape, strides, device) {
    std::minstd_rand random(++made_);
    for (std::byte& byte : image_) byte = static_cast<std::byte>(random() >> 8);
    memory_.write(0, image_.data(), image_.size());
  }

  [[nodiscard]] const View& view() const { return view_; }

  /// In the image, by the element's place in row-major order.
  [[nodiscard]] std::byte* element(const ConstView& seen_as, std::int64_t index) {
    std::int64_t offset = 0;
    for (auto axis = static_cast<std::size_t>(view_.rank); axis-- > 0; index /= seen_as.shape[axis]) {
      offset += index % seen_as.shape[axis] * seen_as.strides[axis];
    }
    return image_.data() + origin_ + offset * size_of(view_.dtype);
  }

  /// Whether the device holds the elements of `source`, seen so, and nothing else has changed.
  [[nodiscard]] bool holds(Array& source, const ConstView& seen_as) {
    const std::int64_t count =
        std::accumulate(view_.shape.begin(), view_.shape.begin() + view_.rank, 1L, std::multiplies{});
    for (std::int64_t index = 0; index < count; ++index) {
      std::copy_n(source.element(seen_as, index), size_of(view_.dtype), element(view_, index));
    }
    std::vector<std::byte> found(image_.size());
    memory_.read(0, found.data(), found.size());
    return found == image_;
  }

 private:
  static std::int64_t span(const Extents& shape, const Extents& strides, int sign) {
    return std::transform_reduce(
        shape.begin(), shape.end(), strides.begin(), 0L, std::plus{},
        [&](auto extent, auto stride) { return std::max(extent - 1, 0L) * std::max(sign * stride, 0L); });
  }

  static inline unsigned made_ = 0;

  std::int64_t origin_;
  std::vector<std::byte> image_;
  Memory memory_;
  View view_;
};

/// The axes in any order, some with gaps and some backwards.
Extents random_strides(const Extents& shape, std::mt19937& random, bool may_repeat) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 3 != 0) std::shuffle(order.begin(), order.end(), random);
  Extents strides(shape.size());
  std::int64_t stride = random() % 6 == 0 ? 2 : 1;
  for (const std::size_t axis : order) {
    strides[axis] = may_repeat && random() % 10 == 0 ? 0 : random() % 8 == 0 ? -stride : stride;
    stride = stride * shape[axis] + (random() % 4 == 0 ? 3 : 0);
  }
  return strides;
}

class Copy : public OnTarget {
 protected:
  static bool transposes(DType type, std::int64_t rows, std::int64_t columns) {
    Array source(device(), type, {rows, columns}, {columns, 1});
    Array target(device(), type, {columns, rows}, {rows, 1});
    transpose(source.view(), target.view());
    return target.holds(source, source.view().transposed());
  }

  static std::string refusal(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return error.what();
    }
    return "it ran";
  }
};
RADDLE_ON(Cpu, Copy, unforced(Device::cpu()));
RADDLE_ON(Sim, Copy, unforced(Device::sim()));
RADDLE_ON(Cuda, Copy, unforced(Device::cuda()));

TEST_P(Copy, TakesRandomLayoutsOfEveryRankAndSize) {
  std::mt19937 random(1);
  for (unsigned round = 0; round < 144; ++round) {
    const DType type = std::array{DType::e4m3, DType::f16, DType::i32, DType::i64}.at(round % 4);
    Extents shape(round % 9);
    for (std::int64_t& extent : shape)
      extent = 1 + static_cast<std::int64_t>(random() % (shape.size() <= 2 ? 200 : shape.size() <= 4 ? 9 : 2));
    Array source(device(), type, shape, random_strides(shape, random, true), static_cast<int>(random() % 3));
    Array target(device(), type, shape, random_strides(shape, random, false), static_cast<int>(random() % 2));
    copy(source.view(), target.view());
    EXPECT_TRUE(target.holds(source, source.view())) << "round " << round;
  }
}

TEST_P(Copy, TransposesAlignedAndSkinnyMatrices) {
  EXPECT_TRUE(transposes(DType::e4m3, 272, 400));
  const std::int64_t length = on(Device::sim()) ? 2049 : 8388609;
  EXPECT_TRUE(transposes(DType::e4m3, length, 8));
  EXPECT_TRUE(transposes(DType::e4m3, 8, length));
  EXPECT_TRUE(transposes(DType::e4m3, 0, 8));
}

TEST_P(Copy, PermutesAxes) {
  Array source(device(), DType::bf16, {2, 5, 3, 64}, {960, 192, 64, 1});
  Array target(device(), DType::bf16, {3, 2, 5, 64}, {640, 320, 64, 1});
  permute(source.view(), std::array{2, 0, 1, 3}, target.view());
  EXPECT_TRUE(target.holds(source, ConstView(nullptr, DType::bf16, {3, 2, 5, 64}, {64, 960, 192, 1}, device())));
}

TEST_P(Copy, RefusesByNameAndWritesNothing) {
  Array source(device(), DType::f32, {4, 6}, {6, 1});
  Array target(device(), DType::f32, {4, 6}, {6, 1});
  const View first = source.view();
  const View second = target.view();
  EXPECT_EQ(refusal([&] { transpose(first, second); }),
            "transpose: the transposed source is 6x4 and the target is 4x6, but they must have one shape");
  EXPECT_EQ(refusal([&] {
              permute(first, std::array{1, 1}, second);
            }),
            "permute: axes is (1, 1), but it must name each of the source's 2 axes once");
  EXPECT_NE(refusal([&] { copy(first, row_major(second.data, DType::i32, 4, 6, device())); }).find("one type"),
            std::string::npos);
  EXPECT_NE(
      refusal([&] { copy(column_major(second.data, DType::f32, 4, 6, device()), second); }).find("overlaps source"),
      std::string::npos);
  EXPECT_NE(refusal([&] {
              copy(first, View(second.data, DType::f32, {4, 6}, {5, 1}, device()));
            }).find("overlaps itself"),
            std::string::npos);
  EXPECT_TRUE(target.holds(target, second));
}

}  // namespace
}  // namespace raddle::test
