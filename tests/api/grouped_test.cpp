// Plans and refusals of grouped calls, which need no memory.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "raddle/raddle.hpp"

namespace raddle {
namespace {

using testing::HasSubstr;

View packed(std::initializer_list<std::int64_t> shape, DType type = DType::bf16, void* data = nullptr) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape.begin()[axis - 1];
  return {data, type, std::span(shape.begin(), shape.size()), strides, Device::cpu()};
}

Groups sizes(std::int64_t count) { return {packed({count}, DType::i32)}; }

template <class Work>
std::string refusal(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "not refused";
}

TEST(GroupedPlan, AlignedWidthsAreNeverCopiedInAnyPass) {
  for (const std::int64_t groups : {8, 65536}) {
    const View x = packed({100003, 2048});
    const View w = packed({groups, 2048, 1536});
    const View y = packed({100003, 1536});
    for (const Plan& plan : {grouped_plan(x, w, y, sizes(groups), {}, {.arch = 90}),
                             grouped_plan(y, w.transposed(), x, sizes(groups), {}, {.arch = 90}),
                             grouped_plan(x.transposed(), y, w, sizes(groups), {}, {.arch = 90})}) {
      EXPECT_LE(plan.workspace_bytes(), 16 * groups + 256);
      EXPECT_THAT(plan.kernel(), testing::ContainsRegex("sm90_grouped_.*(cooperative|pingpong)"));
      EXPECT_THAT(plan.explain(), HasSubstr("sm90_table"));
    }
  }
}

TEST(GroupedPlan, EveryArchitectureHasKernels) {
  for (const int arch : {80, 86, 89}) {
    EXPECT_THAT(
        grouped_plan(packed({99, 64}), packed({4, 64, 64}), packed({99, 64}), sizes(4), {}, {.arch = arch}).kernel(),
        HasSubstr("grouped_rows_multistage"));
  }
}

TEST(GroupedPlan, RefusalsNameTheArgumentTheValueAndTheRule) {
  const View x = packed({10, 8});
  const View w = packed({3, 8, 16});
  const View y = packed({10, 16});
  const auto of = [](const View& a, const View& b, const View& d, const Groups& groups, const Epilogue& epilogue = {},
                     const Options& options = {}) {
    return refusal([&] { grouped_plan(a, b, d, groups, epilogue, options); });
  };
  EXPECT_EQ(of(x, w, y, sizes(4)),
            "grouped_gemm: B is 3x8x16 and there are 4 groups, but B must have a matrix for each");
  EXPECT_THAT(of(y, w, y, sizes(3)), HasSubstr("A's columns (16) must equal B's rows (8)"));
  EXPECT_THAT(of(x, packed({8, 16}), y, sizes(3)), HasSubstr("ranks 2, 2 and 2"));
  EXPECT_THAT(of(x, w, y, {packed({3}, DType::f32)}), HasSubstr("groups.numbers is f32, but it must be i32 or i64"));
  EXPECT_THAT(of(x, w, y, {packed({3, 1}, DType::i32)}), HasSubstr("groups.numbers has rank 2"));
  EXPECT_THAT(of(x, w, y, {packed({0}, DType::i32), Groups::Kind::borders}), HasSubstr("G + 1 borders"));
  EXPECT_THAT(of(x, packed({65537, 8, 16}), y, sizes(65537)), HasSubstr("the limit is 65536"));
  EXPECT_THAT(of(x, w, y, sizes(3), {.bias = packed({2, 16})}), HasSubstr("bias is 2x16, but it must be 3x16"));
  EXPECT_THAT(of(packed({10, 8}, DType::i8), w, y, sizes(3)), HasSubstr("A is i8"));
  EXPECT_THAT(of(packed({3, 10, 8}), w, packed({3, 10, 16}), {sizes(3).numbers, Groups::Kind::ends}),
              HasSubstr("must be sizes"));
  EXPECT_THAT(of(x, w, y, sizes(3), {}, {.schedule = {Split::stream_k}, .arch = 90}), HasSubstr("do not split K"));
  const GemmList list{packed({2, 3}, DType::i32), packed({2, 4}, DType::i64), packed({2, 3}, DType::i64)};
  EXPECT_THAT(refusal([&] { grouped_plan(list); }), HasSubstr("addresses 2x4 and pitches 2x3"));
}

TEST(GroupedCall, RefusesSizesOrAReportInsideWhatItWrites) {
  std::array<std::int32_t, 64> memory{};
  const View x = packed({2, 2}, DType::f32, memory.data());
  const View w = packed({1, 2, 2}, DType::f32, &memory[8]);
  const View y = packed({2, 2}, DType::f32, &memory[16]);
  const auto with = [&](std::size_t numbers, std::size_t report) {
    return refusal([&] {
      grouped_gemm(x, w, y, {packed({1}, DType::i32, &memory.at(numbers)), Groups::Kind::sizes, &memory.at(report)});
    });
  };
  EXPECT_EQ(with(32, 33), "not refused");
  EXPECT_THAT(with(17, 33), HasSubstr("overlaps groups.numbers"));
  EXPECT_THAT(with(32, 32), HasSubstr("overlaps groups.numbers"));
  EXPECT_THAT(with(32, 19), HasSubstr("overlaps D"));
}

}  // namespace
}  // namespace raddle
