// No command loses what is stored: its inputs, tuning files, saved winners and earlier results.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "src/core/small_file.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;

constexpr const char* kStoredSuite = "m,n,k\n72,40,136\n";
constexpr const char* kProfile = "profile --m=8 --n=8 --k=8 --device=cpu ";

class StoredData : public testing::Test {
 protected:
  StoredData() { scratch_.write("suite.csv", kStoredSuite); }

  Scratch scratch_;
  std::string tuning_ = detail::read_small_file(RADDLE_SOURCE_DIR + std::string("/tests/cli/tuning-v1.json"));
};

TEST_F(StoredData, NoOutputReplacesATuningFile) {
  for (const std::string& text : {tuning_, tuning_.substr(0, tuning_.size() / 2)}) {
    scratch_.write("t.json", text);
    for (const char* name : {"link", "data.gemm.csv", "data.gemm.junit.xml"}) {
      fs::remove(scratch_.path(name));
      fs::create_symlink("t.json", scratch_.path(name));
    }
    for (const std::string& command : std::vector<std::string>{
             "bench suite.csv --device=cpu --output=t.json", "bench suite.csv --device=cpu --report=link",
             "tune suite.csv --device=sim --output=other.json --log=./t.json", "explain --arch=sm_90 --svg=t.json",
             "layout 8:1 --svg=t.json", kProfile + std::string("--output=data"),
             kProfile + std::string("--junit-output=data")}) {
      scratch_.expect_refusal(command, "which is a tuning file");
      EXPECT_EQ(scratch_.read("t.json"), text) << command;
    }
  }
  EXPECT_THAT(scratch_.files(), Not(Contains("other.json")));
}

TEST_F(StoredData, NoOutputTakesThePlaceOfATuningFileYetToBeWritten) {
  fs::create_symlink("t.json", scratch_.path("link"));
  const Finished finished = scratch_.raddle("bench suite.csv --device=cpu --output=link", "RADDLE_TUNING_FILE=t.json");
  EXPECT_EQ(finished.exit_code, 2);
  EXPECT_THAT(finished.err, HasSubstr("the tuning file itself"));
  scratch_.expect_refusal("tune suite.csv --device=sim --log=raddle-tuning.json", "the tuning file itself");
  scratch_.expect_refusal("tune suite.csv --device=sim --output=t.json --log=link", "the tuning file itself");
  scratch_.expect_refusal("bench suite.csv --device=cpu --output=t.json --report=link", "the --output too");
  scratch_.expect_refusal("bench suite.csv --device=cpu --output=new --report=./new", "the --output too");
  EXPECT_THAT(scratch_.files(), testing::ElementsAre("link", "suite.csv"));
}

TEST_F(StoredData, NoOutputReplacesAnInputUnderAnotherName) {
  fs::create_hard_link(scratch_.path("suite.csv"), scratch_.path("hard"));
  for (const char* flag : {"--log", "--output"}) {
    scratch_.expect_refusal(fmt::format("tune suite.csv --device=sim {}=hard", flag), "the suite itself");
  }
  EXPECT_EQ(scratch_.read("suite.csv"), kStoredSuite);

  scratch_.write("sizes.grouped_gemm.csv", "8x8x8\n");
  scratch_.write("list.csv", "kernel,operation,problem-sizes-file\n,grouped_gemm,sizes.grouped_gemm.csv\n");
  scratch_.expect_refusal("profile --testlist-file=list.csv --device=cpu --output=sizes",
                          "--problem-sizes-file itself");
  EXPECT_EQ(scratch_.read("sizes.grouped_gemm.csv"), "8x8x8\n");
}

TEST_F(StoredData, ARunWithoutAResultLeavesEarlierResults) {
  const std::vector<std::string> outputs{"old.csv", "old.html", "old.gemm.csv", "old.gemm.junit.xml"};
  for (const std::string& name : outputs) scratch_.write(name, "earlier");
  for (const char* command : {"bench suite.csv --output=old.csv --report=old.html", "tune suite.csv --log=old.csv",
                              "profile --output=old --junit-output=old"}) {
    scratch_.expect_refusal(command + std::string(" --device=sim --kernels=nothing"), "is left as it was");
  }
  // No host has room for these operands.
  scratch_.write("huge.csv", "m,n,k\n100000000,100000000,1\n");
  EXPECT_EQ(scratch_.raddle("bench huge.csv --device=cpu --output=old.csv").exit_code, 1);
  for (const std::string& name : outputs) EXPECT_EQ(scratch_.read(name), "earlier") << name;
}

TEST_F(StoredData, RowsSentToTheStandardOutputLoseNothingThere) {
  scratch_.write("log.txt", "earlier\n");
  scratch_.succeed(kProfile + std::string("--output=/dev/stdout >>log.txt && true"));
  EXPECT_THAT(scratch_.read("log.txt"),
              testing::ContainsRegex("^earlier\nDevice: .*\nProblem,Provider.*\n1,raddle,.*\n  passed"));
  scratch_.expect_refusal(kProfile + std::string("--junit-output=/dev/stdout"), "it needs a file of its own");
  EXPECT_EQ(scratch_.raddle("layout 4:1 >/dev/full && true").exit_code, 1);
}

TEST_F(StoredData, ALinkThatLeadsNowhereIsRefusedBeforeTheRun) {
  fs::create_symlink("missing/page.html", scratch_.path("link"));
  scratch_.expect_refusal("bench suite.csv --device=cpu --report=link", "--report: cannot write link");
}

TEST_F(StoredData, TheFirstResultBringsTheRowsBeforeIt) {
  for (const char* name : {"old.gemm.csv", "old.gemm.junit.xml"}) scratch_.write(name, std::string(100'000, 'x'));
  scratch_.succeed(
      "profile --mode=enumerate --arch=sm_90 --k=64 --split_k_mode=serial --split_k_slices=1000,1 "
      "--output=old --junit-output=old");
  const std::vector<Row> rows = scratch_.table("old.gemm.csv");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].at("Disposition") + " " + rows[1].at("Disposition"), "not_supported not_run");
  const std::string junit = scratch_.read("old.gemm.junit.xml");
  EXPECT_THAT(junit, testing::AllOf(HasSubstr(R"(tests="2")"), testing::EndsWith("</testcase>\n</testsuite>\n")));
  EXPECT_EQ(occurrences(junit, "<testcase "), 2);
  EXPECT_EQ(occurrences(junit, "</testsuite>"), 1);
}

TEST_F(StoredData, TheSavedWinnerCompetesUnderNarrowingFlags) {
  const std::string tune = "tune suite.csv --device=sim --kernels=multistage --candidates=1 --log=log.csv ";
  scratch_.succeed(tune + "--swizzle_size=5");
  const std::string first = scratch_.read("raddle-tuning.json");
  scratch_.succeed(tune + "--swizzle_size=7");
  const std::vector<Row> log = scratch_.table("log.csv");
  ASSERT_EQ(log.size(), 2);
  EXPECT_THAT(log[0], IsSupersetOf(Row{{"group", "7"}, {"disposition", "passed"}}));
  EXPECT_THAT(log[1], IsSupersetOf(Row{{"group", "5"}, {"disposition", "passed"}}));
  const double challenger = std::stod(log[0].at("final_us"));
  const double saved = std::stod(log[1].at("final_us"));
  const std::string second = scratch_.read("raddle-tuning.json");
  EXPECT_TRUE(second == first ? saved <= challenger : challenger <= saved) << second;
  EXPECT_THAT(second, HasSubstr(second == first ? R"("raster_group":5)" : R"("raster_group":7)"));
}

}  // namespace
}  // namespace raddle::test
