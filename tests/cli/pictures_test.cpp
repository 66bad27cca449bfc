// The page of `bench`, and the drawings of `explain` and `layout`.
#include <gmock/gmock.h>

#include "cli/commands/bench_report.hpp"
#include "cli/output/xml.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

namespace cli = detail::cli;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// An attribute of the shape whose tip starts with `tip`.
double attribute(const std::string& svg, const std::string& tip, const std::string& name) {
  const std::size_t place = svg.rfind(" " + name + "=\"", svg.find("<title>" + tip));
  return std::stod(svg.substr(place + name.size() + 3));
}

class Pictures : public testing::Test {
 protected:
  [[nodiscard]] std::string drawn(const std::string& arguments) const {
    scratch_.succeed(arguments + " --svg=out.svg");
    return scratch_.read("out.svg");
  }

  Scratch scratch_;
};

TEST(Markup, AnyBytesStayText) {
  const auto escaped = [](const std::string& text) {
    cli::Xml document;
    cli::add(document, "p", text, {{"title", text}});
    const std::string markup = cli::markup(document);
    std::string inside = markup.substr(markup.find('>') + 1, markup.rfind('<') - markup.find('>') - 1);
    EXPECT_EQ(markup, fmt::format("<p title=\"{0}\">{0}</p>\n", inside));
    return inside;
  };
  EXPECT_EQ(escaped("<a b='c'>&\"\x01"), "&lt;a b=&apos;c&apos;&gt;&amp;&quot; ");
  EXPECT_EQ(escaped("ö€😀"), "ö€😀");
  for (const char* bad : {"\xf6", "\x80", "\xe2\x82", "\xc0\xbc", "\xed\xa0\x80", "\xef\xbf\xbf", "\xf4\x90\x80\x80"}) {
    const std::string text = escaped(bad);
    EXPECT_EQ(3 * occurrences(text, "\xef\xbf\xbd"), std::ssize(text));
  }
}

TEST(BenchPage, DrawsALossAsLargeAsTheLikeWin) {
  const cli::Workload workload{.m = 64, .n = 64, .k = 64};
  const std::string page = cli::bench_page({{{"class", "win", workload}, {}, {}, 1.0, 4.0},
                                            {{"class", "loss", workload}, {}, {}, 4.0, 1.0},
                                            {{"class", "wrong", workload}, {}, {cli::Disposition::incorrect, "why"}}},
                                           "suite", {}, 1e12);
  EXPECT_EQ(attribute(page, "win", "width"), 100);
  EXPECT_NEAR(attribute(page, "loss", "width"), attribute(page, "win", "width"), 0.01);
  EXPECT_NEAR(attribute(page, "loss", "x") + attribute(page, "loss", "width"), attribute(page, "win", "x"), 0.01);
  EXPECT_THAT(page, AllOf(HasSubstr(">1.000<"), HasSubstr(">0.250<"), HasSubstr("1 of 3 rows did not pass"),
                          HasSubstr("incorrect: why"), HasSubstr("peak: 1000 GB/s")));
}

TEST(BenchPage, RatesOfAllClassesShareAScale) {
  const cli::Workload workload{.m = 64, .n = 64, .k = 64};
  const std::string page = cli::bench_page(
      {{{"one", "fast", workload}, {}, {}, 1.0}, {{"two", "slow", workload}, {}, {}, 4.0}}, "suite", {}, 1e12);
  EXPECT_NEAR(attribute(page, "fast", "width"), 4 * attribute(page, "slow", "width"), 0.1);
}

TEST_F(Pictures, TheReportStandsAloneAndNamesStayText) {
  scratch_.write("suite.csv", "class,name,m,n,k\n<b>,<script>alert(1)</script>,8,8,8\nx,two,16,8,8\n");
  scratch_.succeed("bench suite.csv --device=cpu --report=out.html");
  const std::string page = scratch_.read("out.html");
  EXPECT_THAT(page, AllOf(HasSubstr("&lt;script&gt;alert(1)"), HasSubstr("Roofline"), HasSubstr("no speed-ups"),
                          HasSubstr("Times are host times")));
  for (const char* piece : {"<script", "<b>", "src=", "href=", "url(", "nan"}) EXPECT_THAT(page, Not(HasSubstr(piece)));
}

TEST_F(Pictures, ExplainDrawsEachTileInItsWave) {
  const std::string explain = "explain --arch=sm_90 --m=128 --n=600 --k=256 --sm_limit=2 --raster_order=along_n ";
  const std::string whole = drawn(explain + "--kernels=cooperative_128x128x64_1x1*_ab_ --split_k_mode=none");
  EXPECT_EQ(occurrences(whole, "<title>128x"), 5);
  EXPECT_THAT(whole, AllOf(HasSubstr("128x128 at (0,128): wave 1, worker 1, 4 steps of 4"),
                           HasSubstr("128x88 at (0,512): wave 3, worker 0"), HasSubstr("busy for 83%")));

  // The tiles of a swapped kernel are still drawn on the caller's D.
  const std::string split =
      drawn(explain + "--kernels=cooperative_128x128x64_1x1*_ba_ --split_k_mode=hybrid --split_k_slices=2");
  const std::string first = "128x88 at (0,512): wave 3, worker 0, 2 steps of 4 from step 0";
  const std::string second = "128x88 at (0,512): wave 3, worker 1, 2 steps of 4 from step 2";
  ASSERT_THAT(split, AllOf(HasSubstr(first), HasSubstr(second), HasSubstr("busy for 100%")));
  EXPECT_NEAR(attribute(split, first, "y") + attribute(split, first, "height"), attribute(split, second, "y"), 0.01);
}

TEST_F(Pictures, LayoutCountsBankConflicts) {
  for (const auto& [arguments, down, along] : std::vector<std::tuple<std::string, std::string, std::string>>{
           {"'(32,32):(32,1)' --element-bytes=4", "32-way", "no"},
           {"'(32,32):(33,1)' --element-bytes=4", "no", "no"},
           {"'(32,32):(0,2)' --element-bytes=4", "no", "2-way"},
           {"'(8,64):(64,1)'", "8-way", "no"},
           {"'swizzle(3,3,3) o (8,64):(64,1)'", "no", "no"},
           {"'(16,8):(-8,1)' --element-bytes=16", "8-way", "no"},
           {"'swizzle(2,0,3)' --element-bytes=16", "no", "no"},
       }) {
    EXPECT_THAT(drawn("layout " + arguments), AllOf(HasSubstr("Down a column: " + down + " conflict"),
                                                    HasSubstr("Along a row: " + along + " conflict")))
        << arguments;
  }
  EXPECT_THAT(drawn("layout 'swizzle(3,3,3)'"), HasSubstr("(1,0): offset 72, bank 4"));
}

TEST_F(Pictures, WhatCannotBeDrawnIsRefusedAndCostsNoFile) {
  scratch_.write("old", "old");
  scratch_.write("suite.csv", "m,n,k\n1,1,1\n");
  const std::string explain = "explain --arch=sm_90 --svg=old ";
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, const char*>>{
           {explain + "--m=1,2", "one plan"},
           {explain + "--m=0", "no kernel runs"},
           {explain + "--m=1000000 --n=1000000", "at most 32768 tiles"},
           {explain + "--operation=grouped_gemm", "for --operation=gemm"},
           {"layout 'size(4:1)' --svg=old", "the result is 4"},
           {"layout 'swizzle(20,20,20)' --svg=old", "at most 16384 offsets"},
           {"layout 4:1 --svg=old --element-bytes=3", "--element-bytes is '3'"},
           {"layout 4:1 --svg=missing/out.svg", "cannot write missing/out.svg"},
           {"bench suite.csv --output=old --report=missing/out.html", "cannot write missing/out.html"},
           {"bench suite.csv --output=old --report=./old", "the --output too"},
           {"bench suite.csv --report=suite.csv", "the suite itself"},
       }) {
    scratch_.expect_refusal(arguments, message);
  }
  EXPECT_EQ(scratch_.read("old"), "old");
}

}  // namespace
}  // namespace raddle::test
