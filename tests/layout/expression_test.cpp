// Every operation by example, through the text form: what it gives, what it refuses, and what the refusal says.
#include "src/layout/expression.hpp"

#include <gtest/gtest.h>

#include <cstddef>
#include <string>

#include "src/layout/text.hpp"
#include "tests/layout/random_layouts.hpp"

namespace raddle::detail::layout {
namespace {

struct Example {
  const char* expression;
  const char* outcome;
};

constexpr Example kResults[] = {
    {" ( 4 ,\t(2,3) ) : (1,(4,-8)) ", "(4,(2,3)):(1,(4,-8))"},
    {"(_4,_8):(_1,_4)", "(4,8):(1,4)"},
    {"Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", "swizzle(3,3,3) o (8,64):(64,1)"},
    {"S<3,4,3> o 0 o ((8,16),(64,1)):((64,512),(1,0))", "swizzle(3,4,3) o ((8,16),(64,1)):((64,512),(1,0))"},
    {"composition(Swizzle<2, 0, -2>, (_4,_4):(_4,_1))", "swizzle(2,0,-2) o (4,4):(4,1)"},
    {"Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", "swizzle(3,3,3) o (8,64):(64,1)"},
    {"at(Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1), 1, 0)", "72"},
    {"Sw<3,4,3> o smem_ptr[4b](unset) o _256:_1", "swizzle(3,5,3) o 256:1"},
    {"Sw<3,4,3>_smem_ptr[32b](0x7f8800000400) o _32:_1", "swizzle(3,2,3) o 32:1"},
    {"Sw<3,4,3>_smem_ptr[32b](0x7f8800000480) o _32:_1", "swizzle(3,2,3) o 32 o 32:1"},
    {"gmem_ptr[16b](0x7f3c5a000000) o (512,_64):(_-1,512)", "(512,64):(-1,512)"},
    {"at(Sw<3,3,3> o 64 o _64:_1, 0)", "72"},
    {"cosize(Sw<3,3,3> o 64 o _64:_1)", "128"},
    {"zipped_divide(Sw<3,3,3> o 64 o 64:1, 8)", "swizzle(3,3,3) o 64 o (8,8):(1,8)"},
    {"(4,):(2,)", "(4):(2)"},
    {"(4:2, (3, 2:5))", "(4:2,(3:1,2:5))"},
    {"append(4:1, (2,3):(4,8))", "(4,(2,3)):(1,(4,8))"},
    {"at((4,3):(3,1), 2, 1)", "7"},
    {"at(swizzle(3,4,3), 128)", "144"},
    {"blocked_product((2,2):(1,2), (2,3):(3,1))", "((2,2),(2,3)):((1,12),(2,4))"},
    {"coalesce((2,(1,6)):(1,(6,2)))", "12:1"},
    {"coalesce((2,(3,2)):(1,(2,6)), (1,1))", "(2,6):(1,2)"},
    {"coalesce((1,1):(5,7))", "1:0"},
    {"compatible((4,6), (4,(2,3)))", "1"},
    {"compatible((4,(2,3)), (4,6))", "0"},
    {"complement(4:2)", "2:1"},
    {"complement((4,2):(0,1), 8)", "4:2"},
    {"composition((4,3):(3,1), 6:2)", "(2,3):(6,1)"},
    {"composition((12,(4,8),5):(59,(13,1),900), (3:4, 8:2))", "(3,(2,4),5):(236,(26,1),900)"},
    {"composition((8,8):(8,1), 4)", "4:8"},
    {"(8,8):(8,1) o (2,3) o 2:2", "2:1"},
    {"swizzle(2,0,2) o (4,4):(4,1) o 4:1", "swizzle(2,0,2) o 4:4"},
    {"concat(4:1, (2,3):(4,8))", "(4,(2,3)):(1,(4,8))"},
    {"cosize((4,3):(8,1))", "27"},
    {"crd2idx((1,(1,2)), (3,(2,3)))", "16"},
    {"depth((4,(2,3)))", "2"},
    {"downcast((8,4):(4,1), 2)", "(8,8):(8,1)"},
    {"filter((4,3,2):(1,0,4))", "8:1"},
    {"flat_divide((8,6):(1,8), (4,2))", "(4,2,2,3):(1,8,4,16)"},
    {"flat_product((2,2):(1,2), (3,4))", "(2,2,3,(2,2)):(1,2,2,(1,4))"},
    {"flatten((4,(2,3)):(1,(4,8)))", "(4,2,3):(1,4,8)"},
    {"group((2,3,5,7):(1,2,6,30), 1, 3)", "(2,(3,5),7):(1,(2,6),30)"},
    {"idx2crd(16, (3,(2,3)))", "(1,(1,2))"},
    {"left_inverse((4,8):(1,5))", "(5,8):(1,4)"},
    {"logical_divide(6:1, 4:1)", "(4,2):(1,4)"},
    {"make_layout((4,(2,3)))", "(4,(2,3)):(1,(4,8))"},
    {"make_ordered_layout((4,(2,3)), (1,0))", "(4,(2,3)):(6,(1,2))"},
    {"mode((4,(2,3)):(1,(4,8)), 1)", "(2,3):(4,8)"},
    {"prepend((2,3):(4,8), 4:1)", "(4,2,3):(1,4,8)"},
    {"raked_product((2,2):(1,2), (2,3):(3,1))", "((2,2),(3,2)):((12,1),(4,2))"},
    {"rank((4,(2,3)):(1,(4,8)))", "2"},
    {"replace((2,3):(4,8), 0, 5:1)", "(5,3):(1,8)"},
    {"right_inverse((2,4):(0,1))", "4:2"},
    {"select((2,3,5):(1,2,6), 2, 0)", "(5,2):(6,1)"},
    {"size((4,(2,3)))", "24"},
    {"slice((4,(2,3)):(1,(4,8)), (_,(1,_)))", "(4,3):(1,8) + 4"},
    {"slice((4,3):(3,1), (2,1))", "1:0 + 7"},
    {"take((2,3,5):(1,2,6), 1, 3)", "(3,5):(2,6)"},
    {"tile_to_shape((2,4):(4,1), (4,8,3))", "((2,2),(4,2),(1,3)):((4,8),(1,16),(0,32))"},
    {"tile_to_shape(swizzle(1,1,1) o (2,4):(4,1), (4,8), (1,0))", "swizzle(1,1,1) o ((2,2),(4,2)):((4,16),(1,8))"},
    {"tiled_divide((8,6):(1,8), (4,2))", "((4,2),2,3):((1,8),4,16)"},
    {"tiled_product(2:1, (3,4):(4,1))", "(2,3,4):(1,8,2)"},
    {"upcast((8,64):(64,1), 8)", "(8,8):(8,1)"},
    {"zip((2,3):(1,2), (4,5):(6,24))", "((2,4),(3,5)):((1,6),(2,24))"},
    {"zipped_divide(swizzle(1,0,3) o (8,6):(1,8), (4,2))", "swizzle(1,0,3) o ((4,2),(2,3)):((1,8),(4,16))"},
    {"zipped_divide(((4,6),2):((1,4),24), ((2,3)))", "(((2,3)),((2,2),2)):(((1,4)),((2,12),24))"},
    {"zipped_product((2,2):(1,2), (3:1, 2:2))", "((2,2),(3,2)):((1,2),(2,4))"},
};

// The outcome is a part of the message.
constexpr Example kRefusals[] = {
    {"", "column 1: expected an integer, '(' or a function, but the expression ends"},
    {"(4,3", "column 5: expected ',' or ')'"},
    {"()", "column 2: expected an integer"},
    {"4:1 x", "column 5: expected the end of the expression, but found 'x'"},
    {"4:\xff", "column 3: expected an integer, '(' or a function, but found byte 0xff"},
    {"4:-", "column 3: '-' must be followed by a digit"},
    {"size 4", "column 6: expected '('"},
    {"4:9223372036854775808", "column 3: the integer does not fit in 64 bits"},
    {"4:-9223372036854775808", "column 3: the integer does not fit in 64 bits"},
    {"size(compose(4:1, 2:1))", "column 6: unknown function 'compose'; the functions are append, at,"},
    {"composition(4:1)", "composition takes 2 arguments, but was given 1"},
    {"coalesce((4,3))", "item 1 is (4,3), but must be a layout"},
    {"complement(4:1, (2,3))", "item 2 is (2,3), but must be an integer"},
    {"(4, swizzle(1,1,1))", "column 1: item 2 is swizzle(1,1,1), but must be a layout, a shape"},
    {"(_,3):(1,4)", "only slice takes"},
    {"(4,3):(1,(4,8))", "must be nested alike"},
    {"(4,0):(1,4)", "the extent 0 must be positive"},
    {"(4294967296,4294967296):(0,0)", "4294967296 * 4294967296 does not fit in 64 bits"},
    {"(2,2):(9223372036854775806,1)", "does not fit in 64 bits"},
    {"composition(2:4611686018427387904, 2:2)", "does not fit in 64 bits"},
    {"size(composition((4,3):(3,1), 6:1))",
     "column 6: composition((4,3):(3,1), 6:1): 6:1 leaves a mode of the first layout after 4 steps"},
    // Each mode composes on its own, but index 1 + 1 is offset 10, not 2.
    {"composition((2,2):(1,10), (2,2):(1,1))", "modes must not carry into each other"},
    {"composition(8:1, 2:-1)", "stride -1 must not be negative"},
    {"composition(8:1, (2,2))", "its rank (2) must not exceed the layout's (1)"},
    {"complement((2,2):(1,1), 8)", "the stride 1 must be a multiple of 2"},
    {"complement((2,2):(1,3), 8)", "the stride 3 must be a multiple of 2"},
    {"complement(4:-1, 8)", "the stride -1 must not be negative"},
    {"complement(4:1, 0)", "the size to cover (0) must be positive"},
    {"left_inverse((2,4):(0,1))", "the stride 0 must be positive"},
    {"left_inverse((4,2):(1,2))", "after the mode 4:1, the next stride (2)"},
    {"logical_divide(8:1, (2,2):(1,1))", "logical_divide(8:1, (2,2):(1,1)): complement: the stride 1"},
    {"tile_to_shape((8,8):(8,1), (16,12))", "in mode 1, the tile's size (8) must divide the shape's (12)"},
    {"tile_to_shape((8,8):(8,1), 64)", "the tile's rank (2) must not exceed the shape's (1)"},
    {"make_ordered_layout((2,3), 0)", "one integer for each of the 2 modes"},
    {"upcast(6:1, 4)", "the mode 6:1 must hold whole elements of width 4"},
    {"upcast((4,2):(1,6), 4)", "the stride 6 must be a multiple or a positive divisor"},
    {"upcast(4:2, 4)", "each of 4 consecutive offsets exactly once"},
    {"upcast(4:1, 0)", "the factor 0 must be positive"},
    {"downcast(4:2, 2)", "must have a mode of stride 1"},
    {"swizzle(3,4,2)", "a shift of 2 makes the two fields of 3 bits overlap"},
    {"Sw<3,3> o 8:1", "column 7: expected ',', but found '>'"},
    {"Sw<3,4,2> o _0 o 8:1", "a shift of 2 makes the two fields of 3 bits overlap"},
    {"Sw<3,3,3> o -8 o 8:1", "the offset under a swizzle must not be negative"},
    {"Sw<3,3,3> o _0", "expected 'o', but the expression ends"},
    {"Sw<3,0,3> o smem_ptr[16b](unset) o 8:1", "the swizzle would split elements of 16 bits"},
    {"smem_ptr[6b](unset) o 8:1", "an element's bits must be a power of two"},
    {"(_4,_8):(_1@0,_1@1)", "a stride with '@' gives coordinates"},
    {"swizzle(-1,4,2)", "must not be negative"},
    {"swizzle(3,4294967296,3)", "must not exceed 62"},
    {"cosize(swizzle(1,0,1) o 4:-1)", "must not be negative"},
    {"at((4,3):(3,1), -1)", "the coordinate -1 must not be negative"},
    {"at((4,3):(3,1), 1, 1, 1)", "the coordinate's rank (3) must equal the shape's (2)"},
    {"slice((4,3):(3,1), (_,3))", "3 is out of range for a mode of size 3"},
    {"idx2crd(12, (4,3))", "the index 12 is out of range for size 12"},
    {"mode((4,3):(3,1), 2)", "2 is out of range for rank 2"},
    {"replace(4:1, 1, 2:1)", "mode 1 is out of range for rank 1"},
    {"group((4,3):(3,1), 1, 1)", "must be non-empty"},
    {"zip(4:1, (2,2):(1,2))", "the ranks (1 and 2) must be equal"},
    {"coalesce(4:1, (1,1))", "the profile's rank (2) must not exceed the layout's (1)"},
};

std::string refusal(const std::string& expression) {
  try {
    return "accepted as " + evaluate_expression(expression).text;
  } catch (const LayoutError& error) {
    return error.what();
  }
}

void expect_refusal(const std::string& expression, const std::string& part) {
  const std::string message = refusal(expression);
  EXPECT_TRUE(message.starts_with("column ") && message.find(part) != std::string::npos)
      << expression.substr(0, 80) << "\n  gave: " << message << "\n  expected: " << part;
}

std::string repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST(LayoutExpression, GivesTheWorkedExamples) {
  for (const auto& [expression, text] : kResults) EXPECT_EQ(evaluate_expression(expression).text, text) << expression;
}

TEST(LayoutExpression, RefusalsNameTheColumnAndTheRule) {
  for (const auto& [expression, part] : kRefusals) expect_refusal(expression, part);
}

TEST(LayoutExpression, NestingStopsAt64) {
  const std::string deepest = repeat("(", 64) + "4" + repeat(")", 64);
  EXPECT_EQ(evaluate_expression(deepest + ":" + deepest).text, deepest + ":" + deepest);
  EXPECT_EQ(evaluate_expression(repeat("coalesce(", 64) + "4:1" + repeat(")", 64)).text, "4:1");
  expect_refusal("(" + deepest + ")", "column 65: nesting is limited to 64 deep");
  expect_refusal(repeat("coalesce(", 100000), "nesting is limited to 64 deep");
  expect_refusal("(2,2):(1,4) o " + deepest + ":" + repeat("(", 64) + "1" + repeat(")", 64), "limited to 64 deep");
}

TEST(LayoutExpression, LeavesStopAt32) {
  const std::string widest = "make_layout((" + repeat("2,", 32) + "))";
  EXPECT_EQ(evaluate_expression("coalesce(" + widest + ")").text, "4294967296:1");
  expect_refusal("append(" + widest + ", 2:1)", "limited to 32 leaves");
  expect_refusal("(" + repeat("2,", 33) + ")", "limited to 32 leaves");
  expect_refusal("(" + repeat("2,", 100000), "limited to 32 leaves");
}

TEST(LayoutExpression, TabulatesSmallLayoutsOnly) {
  EXPECT_EQ(evaluate_expression("(2,3):(10,1)").table, " 0  1  2\n10 11 12\n");
  EXPECT_EQ(evaluate_expression("3:-1").table, " 0 -1 -2\n");
  EXPECT_EQ(evaluate_expression("Sw<1,0,1> o 2 o (2,2):(2,1)").table, "3 2\n4 5\n");
  EXPECT_EQ(evaluate_expression("swizzle(1,0,1) o (2,2):(2,1)").table, "0 1\n3 2\n");
  EXPECT_EQ(evaluate_expression("slice((2,3):(3,1), (1,_))").table, "3 4 5\n");
  EXPECT_EQ(evaluate_expression("(2,1000000000000):(1,2)").table, "");
  EXPECT_EQ(evaluate_expression("(65,2):(1,65)").table, "");
  EXPECT_EQ(evaluate_expression("(2,3)").table, "");
}

TEST(LayoutExpression, PrintedLayoutsReadBack) {
  RandomLayouts random;
  for (int trial = 0; trial < 300; ++trial) {
    const Layout l = random.any(8);
    ASSERT_TRUE(std::get<Layout>(evaluate_expression(to_string(l)).value) == l) << to_string(l);
  }
}

// Any exception other than LayoutError fails the test, and so does a crash.
TEST(LayoutExpression, DamagedInputIsEvaluatedOrRefused) {
  const std::string pieces[] = {
      "(", ")", ",", ":", "_", "-", "0", "1", "7", " o ", "", "2147483648", "922337203685477580"};
  RandomLayouts random;
  const auto pick = [&](std::size_t bound) { return static_cast<std::size_t>(random.below(static_cast<Int>(bound))); };
  int accepted = 0;
  for (int round = 0; round < 100; ++round) {
    for (const Example& example : kResults) {
      std::string text = example.expression;
      const std::string& piece = pieces[pick(std::size(pieces))];
      const std::size_t place = pick(text.size());
      const std::string outcome = refusal(text.replace(place, pick(2), piece));
      accepted += outcome.starts_with("accepted") ? 1 : 0;
      ASSERT_TRUE(outcome.starts_with("accepted") || outcome.starts_with("column ")) << text << " gave " << outcome;
    }
  }
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace raddle::detail::layout
