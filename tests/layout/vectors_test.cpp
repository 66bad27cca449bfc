// Agreement with an independent implementation: vectors.tsv holds results from NVIDIA's pycute.
#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "src/layout/expression.hpp"

namespace raddle::detail::layout {
namespace {

Layout evaluate_layout(const std::string& text) { return std::get<Layout>(evaluate_expression(text).value); }

TEST(LayoutVectors, AgreeWithPycuteAsFunctions) {
  std::ifstream file(std::string(RADDLE_SOURCE_DIR) + "/tests/layout/vectors.tsv");
  int checked = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    SCOPED_TRACE(line);
    const auto tab = line.find('\t');
    const Layout ours = evaluate_layout(line.substr(0, tab));
    const Layout theirs = evaluate_layout(line.substr(tab + 1));
    ASSERT_EQ(size(ours), size(theirs));
    for (Int i = 0; i < size(ours); ++i) ASSERT_EQ(ours(i), theirs(i)) << "at index " << i;
    ASSERT_EQ(rank(ours), rank(theirs));
    for (int i = 0; i < rank(ours); ++i) EXPECT_EQ(size(ours.mode(i)), size(theirs.mode(i))) << "in mode " << i;
    ++checked;
  }
  EXPECT_EQ(checked, 180);
}

}  // namespace
}  // namespace raddle::detail::layout
