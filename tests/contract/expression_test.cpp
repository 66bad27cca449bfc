// Users' own epilogues.
#include <algorithm>
#include <cmath>

#include "src/backend/cuda/compiler.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"
#include "tests/support/reference.hpp"

namespace raddle::test {
namespace {

class Expressions : public OnTarget {
 protected:
  static Tensor integers(const Storage& storage, Index extents, unsigned seed) {
    Tensor tensor(device(), storage, extents);
    fill_with_integers(tensor, seed);
    tensor.upload();
    return tensor;
  }

  static std::string refusal(Device where, const Expression& expression,
                             Error::Kind kind = Error::Kind::invalid_argument) {
    Trial product(where, {.m = 8, .n = 16, .k = 8});
    product.upload();
    try {
      gemm(product.a.view(), product.b.view(), product.d.view(), {.expression = expression});
    } catch (const Error& error) {
      return error.kind() == kind && product.d.unchanged() ? error.what() : "another kind, or D was written";
    }
    return "it ran";
  }
};
RADDLE_ON(Sim, Expressions, unforced(Device::sim()));
RADDLE_ON(Cuda, Expressions, unforced(Device::cuda()));

TEST_P(Expressions, ReadEveryKindOfExtraInEitherOrientationAndAfterASplit) {
  const Tensor scalar = integers({DType::f32}, {2, 1, 1}, 1);
  const Tensor row = integers({DType::bf16}, {0, 1, 72}, 2);
  const Tensor column = integers({DType::f16}, {2, 70, 1}, 3);
  const Tensor matrix = integers({DType::bf16}, {2, 70, 72}, 4);
  const Tensor strided = integers({DType::f32, Order::column, 1, -1}, {0, 70, 72}, 5);
  const Expression expression{"fmaxf(relu(acc + row) * column, scalar) + half * matrix - strided",
                              {{"half", 0.5},
                               {"scalar", scalar.view()},
                               {"row", row.view()},
                               {"column", column.view()},
                               {"matrix", matrix.view()},
                               {"strided", strided.view()}}};
  for (const Options& options : {Options{.kernel = "cooperative_64x64x64_1x1_*_ba_", .schedule = {Split::serial, 2}},
                                 Options{.kernel = "multistage_64x64x", .schedule = {Split::parallel, 2}}}) {
    Trial product(device(), {.m = 70, .n = 72, .k = 200, .batch = 2});
    product.upload();
    gemm(product.a.view(), product.b.view(), product.d.view(), {.alpha = 2, .expression = expression}, options);
    product.d.download();
    const std::array sums{reference_sums(product.a, product.b, 0, false, false),
                          reference_sums(product.a, product.b, 1, false, false)};
    EXPECT_TRUE(holds(product.d, [&](Index at) {
      const double acc =
          2 * sums.at(static_cast<std::size_t>(at.batch)).values.at(static_cast<std::size_t>(at.row * 72 + at.column));
      return std::max(std::max(acc + row.get(at), 0.0) * column.get(at), scalar.get(at)) + matrix.get(at) / 2 -
             strided.get(at);
    })) << options.kernel;
  }
}

TEST_P(Expressions, TakeAGroupsOwnExtrasAndLeaveRowsOfNoGroupZero) {
  GroupedTrial rows(device(), {.numbers = {20, 0, 33}, .tokens = 60, .n = 40, .k = 24, .d = {DType::f32}});
  const Tensor bias = integers({DType::f32}, {3, 1, 40}, 1);
  const Tensor residual = integers({DType::bf16}, {0, 60, 40}, 2);
  rows.upload();
  grouped_gemm(rows.a.view(), rows.b.view(), rows.d.view(), rows.groups(),
               {.expression =
                    Expression{"gelu(acc + bias) + residual", {{"bias", bias.view()}, {"residual", residual.view()}}}});
  rows.d.download();
  rows.d.for_each([&](Index at) {
    const std::int64_t group = at.row < 20 ? 0 : 2;
    double acc = bias.get({group, 0, at.column});
    for (std::int64_t k = 0; k < 24; ++k) acc += rows.a.get({0, at.row, k}) * rows.b.get({group, k, at.column});
    const double expected = at.row < 53 ? reference_activation(Activation::gelu, acc) + residual.get(at) : 0;
    ASSERT_NEAR(rows.d.get(at), expected, 1e-6 * (1 + std::abs(expected))) << at.row << ',' << at.column;
  });
}

TEST_P(Expressions, CallCudasIntrinsics) {
  Trial product(device(), {.m = 8, .n = 16, .k = 8, .d = {DType::f32}});
  product.upload();
  const Expression expression{
      "__expf(__saturatef(acc)) + __logf(x) + __powf(x, x) + __sinf(x) + __fdividef(acc, x) + cospif(x)", {{"x", 2.0}}};
  gemm(product.a.view(), product.b.view(), product.d.view(), {.expression = expression});
  product.d.download();
  const auto sums = reference_sums(product.a, product.b, 0, false, false);
  product.d.for_each([&](Index at) {
    const double acc = sums.values.at(static_cast<std::size_t>(at.row * 16 + at.column));
    const double expected = std::exp(std::clamp(acc, 0.0, 1.0)) + std::log(2.0) + 4 + std::sin(2.0) + acc / 2 + 1;
    ASSERT_NEAR(product.d.get(at), expected, 1e-5 * (10 + std::abs(acc)));
  });
}

TEST(ExpressionSource, AFunctionThatTheHostDeclaresButLacksIsAnError) {
  const Trial product(Device::sim(), {.m = 8, .n = 16, .k = 8});
  EXPECT_THROW(gemm(product.a.view(), product.b.view(), product.d.view(), {.expression = Expression{"__cbrtf(acc)"}}),
               Error);
}

TEST_P(Expressions, ACompileErrorPointsAtTheText) {
  const std::string message = refusal(device(), {"acc +\n  missing"});
  EXPECT_TRUE(message.starts_with("gemm: the expression 'acc +\n  missing' does not compile:")) << message;
  EXPECT_NE(message.find(on(Device::sim()) ? "your expression:2:3" : "your expression(2)"), std::string::npos)
      << message;
}

TEST(ExpressionSource, TheWidestPingPongTileOfGroupsTakesAResidualWithoutSpills) {
  const Trial product(Device::cpu(), {.m = 8, .n = 16, .k = 8, .d = {DType::bf16}});
  const Expression expression{"gelu(acc) + residual", {{"residual", product.d.view()}}};
  detail::Problem problem =
      detail::validate(product.a.view(), product.b.view(), product.d.view(), {.expression = expression}, {}).op;
  problem.groups = detail::Grouping{.count = 1};
  const detail::KernelConfig kernel =
      detail::candidates(problem, detail::reference_gpu(90), {.kernel = "pingpong_128x16to192x"}).front().kernel;
  ASSERT_EQ(detail::staged_residual(kernel), 0);
  EXPECT_EQ(detail::cuda::diagnose(detail::cuda::compile(detail::kernel_of(kernel).source)).faults,
            std::vector<std::string>{});
}

// What the simulator takes, NVRTC must take too.
TEST(ExpressionSource, CompilesForAGpuWithoutSpillsOrPointsAtTheText) {
  const Trial product(Device::cpu(), {.m = 8, .n = 16, .k = 8, .d = {DType::bf16}});
  const auto source_of = [&](const char* text) {
    const Expression expression{
        text, {{"bias", row_major<void>(nullptr, DType::f32, 1, 16, {})}, {"residual", product.d.view()}}};
    const detail::Problem problem =
        detail::validate(product.a.view(), product.b.view(), product.d.view(), {.expression = expression}, {}).op;
    const auto assembly =
        detail::assemble(problem, detail::reference_gpu(90), {.kernel = "pingpong_128x128x64_2x1*_ab_"});
    return detail::kernel_of(assembly.gemm.value().kernel).source;
  };
  const auto kernel =
      detail::cuda::compile(source_of("acc < -9 ? -INFINITY : max(gelu(acc + bias), 0) * float(M_PI) + residual"));
  EXPECT_EQ(detail::cuda::diagnose(kernel).faults, std::vector<std::string>{});
  try {
    detail::cuda::compile(source_of("acc + bias + residual + missing"));
    ADD_FAILURE() << "it compiled";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::invalid_argument);
    EXPECT_NE(std::string(error.what()).find("your expression(1)"), std::string::npos) << error.what();
  }
}

std::string verdict_on(const Expression& expression) {
  const View matrix = row_major<void>(nullptr, DType::bf16, 8, 8, {});
  try {
    plan(matrix, matrix, matrix, {.expression = expression}, {.arch = 80});
  } catch (const Error& error) {
    return error.what();
  }
  return "taken";
}

std::string nested(const std::string& before, const std::string& after, int count) {
  return count == 0 ? "acc" : before + nested(before, after, count - 1) + after;
}

TEST(ExpressionText, SlipsThatWouldCompileAndTextsThatTakeTooLongAreRefused) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> kinds{
      {{"acc * 0,5", "acc * (0,5)", "relu((acc, 1))", "relu(acc > 0 ? 0,5 : 1)", "static_cast<float>(0,5)"}, "a comma"},
      {{"acc = 1", "acc *= 2", "acc =< 1"}, "assigns nothing"},
      {{"acc ^ 2", "acc * (10 ^ -3)"}, "no power"},
      {{"1/2 * acc", "powf(acc, 1 / 3)", "acc - (1 + 2) / -4", "(acc > 0) / 2", "(acc > 0 ? 1 : 3) / 2", "(float)(1/2)",
        "acc * (1/2L)", "acc * (1/2ul)", "true / 2 * acc", "(1 << 3) / 16 * acc"},
       "divides integers"},
      {{"0 < acc < 1 ? acc : 0"}, "do not chain"},
      {{"acc * 010"}, "octal"},
      {{"65536 * 65536 * acc", "acc * (1 << 31)", "acc / (1 << 40)"}, "overflows an int"},
      {{"acc * (1L << 63)", "acc * 10000000000000000000", "4294967296 * 4294967296 * acc"}, "overflows a long"},
      {{"acc * -1u", "(1u - 2) * acc", "acc * -0x80000000"}, "overflows an unsigned"},
      {{nested("(", ")", 65)}, "only 64 deep"},
      {{nested("sinf(", ")", 100), nested("powf(", ", 2)", 7), nested("gelu(", ")", 51), nested("tan(acc) + ", "", 7),
        nested("acc / ", "", 51), nested("-", "", 4000)},
       "but the limit is 400"}};
  for (const auto& [texts, words] : kinds) {
    for (const std::string& text : texts) EXPECT_NE(verdict_on({text}).find(words), std::string::npos) << text;
  }
  EXPECT_NE(verdict_on({"acc + x1", {{"x1", 1.0}, {"x", 1.0}}}).find("'x', but the expression"), std::string::npos);
}

TEST(ExpressionText, WhatMeansWhatItSaysIsTaken) {
  for (const char* text :
       {"acc * 1 / 2", "1 / 2.0f * acc", "1e-3 / 2 + .5f / 2 + 0x1p-3f / 2 + 00.5", "(float)1 / 2", "float(1) / 2",
        "256 / 2 * acc", "fmaf(acc > 0 ? 1 : 2, max(acc, 0), 1)", "0 < acc && acc <= 1", "(acc > 0) == (acc != 1)",
        "(int)acc / 2", "static_cast<float>(1) / 3", "(acc > 0) ^ (acc < 1)",
        "__int_as_float(__float_as_int(acc) ^ 0x80000000)", "acc * cosf(acc) + sinf(acc) * powf(acc, 2) / 3",
        "(1 << 4) / 2 * acc", "acc / (1L << 40)", "65536L * 65536 * acc", "acc * 3000000000", "acc * (1u << 31)"}) {
    EXPECT_EQ(verdict_on({text}), "taken");
  }
}

TEST_P(Expressions, AreRefusedByRule) {
  const Tensor column = integers({DType::f32}, {0, 16, 1}, 1);
  const auto says = [](const std::string& message, const char* words) {
    EXPECT_NE(message.find(words), std::string::npos) << message;
  };
  says(refusal(device(), {"acc; 1"}), "has ';' at character 4");
  says(refusal(device(), {"gelu(acc"}), "never closed");
  says(refusal(device(), {" "}), "is empty");
  says(refusal(device(), {"acc", {{"acc", 1.0}}}), "that name is taken");
  says(refusal(device(), {"acc", {{"a b", 1.0}}}), "must be an identifier");
  says(refusal(device(), {"acc", std::vector<Extra>(7)}), "7 extras, but the limit is 6");
  says(refusal(device(), {"acc + v", {{"v", column.view()}}}),
       "v is 16x1, but each of its extents must be 1 or that of 1x8x16");
  says(refusal(Device::cpu(), {"2 * acc"}, Error::Kind::no_kernel),
       "expression is '2 * acc', but the cpu back end has no compiler");
}

}  // namespace
}  // namespace raddle::test
