// Flags, suite files and CSV.
#include <gmock/gmock.h>

#include <set>

#include "cli/commands/profile_files.hpp"
#include "cli/input/suite.hpp"
#include "cli/input/sweep.hpp"
#include "cli/text/text.hpp"
#include "tests/cli/scratch.hpp"

namespace raddle::detail::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "no refusal";
}

TEST(Flags, ListsAndRanges) {
  EXPECT_THAT(parse_extents("--m", "7, 1:3,16:50:16,0"), ElementsAre(7, 1, 2, 3, 16, 32, 48, 0));
  EXPECT_THAT(parse_extents("--m", "2147483646:2147483647:5"), ElementsAre(2147483646));
  for (const char* bad : {"-1", "2147483648", "1.5", "4k", "1,,2", "1:", "4:2", "1:4:0", "1:2:3:4", "1:1000001"}) {
    EXPECT_THAT(refusal_of([&] { parse_extents("--m", bad); }), testing::StartsWith("--m")) << bad;
  }
}

TEST(Flags, ThousandsAreNotTakenForAList) {
  for (const char* typed : {"4,096", "1,000,000", "8, 1,024:2048"}) {
    EXPECT_THAT(refusal_of([&] { parse_extents("--m", typed); }), HasSubstr("write thousands without")) << typed;
  }
  EXPECT_THAT(parse_extents("--m", "064,128,0"), ElementsAre(64, 128, 0));
}

TEST(Flags, SweepsChangeMFastestAndHaveALimit) {
  std::vector<std::string> shapes;
  const Sweep sweep({{"--m", "1,2"}, {"--k", "3,4"}});
  shapes.reserve(sweep.size);
  for (std::size_t index = 0; index < sweep.size; ++index) shapes.push_back(shape_text(sweep[index]));
  EXPECT_THAT(shapes, ElementsAre("1x1024x3", "2x1024x3", "1x1024x4", "2x1024x4"));

  Flags flags{{"--m", "1:1000"}, {"--k", "1:1000"}};
  EXPECT_EQ(Sweep(flags).size, kMaxProblems);
  flags.set("--n", "1,2");
  EXPECT_THAT(refusal_of([&] { Sweep{flags}; }), HasSubstr("at most 1000000 problems"));
}

TEST(Flags, RandomValuesKeepToTheirRangeAndRepeat) {
  const std::vector<std::int64_t> values = parse_extents("--m", "rand:9:40:200:8");
  EXPECT_THAT(std::set(values.begin(), values.end()), ElementsAre(16, 24, 32, 40));
  EXPECT_EQ(parse_extents("--m", "RAND:9:40:200:8"), values);
  EXPECT_NE(parse_extents("--n", "rand:9:40:200:8"), values);

  std::vector<std::int64_t> spread = parse_extents("--k", "randlg2:1:1000000:1001");
  std::sort(spread.begin(), spread.end());
  EXPECT_THAT(spread.at(500), testing::AllOf(testing::Gt(400), testing::Lt(2500)));
  for (const char* bad : {"rand:1:2", "rand:9:15:1:8", "randlg2:0:4:1", "rand:1:2:0", "rand:1:2:1000001", "random"}) {
    EXPECT_THAT(refusal_of([&] { parse_extents("--m", bad); }), testing::StartsWith("--m")) << bad;
  }
}

TEST(Flags, SweepsTakeTypesAndSchedulesInColumnOrder) {
  const Flags flags{
      {"--beta", "0,2"}, {"--batch_count", "1,3"}, {"--split_k_slices", "4:5"}, {"--swizzle_size", "6,7"}};
  const Sweep sweep(flags);
  std::string seen;
  for (const std::size_t index : {0U, 1U, 2U, 4U, 8U, 15U}) {
    const Schedule schedule = sweep.choice_at(index).options.schedule;
    seen += fmt::format("{}{}{}{} ", sweep[index].beta, schedule.slices, sweep[index].batch, schedule.raster_group);
  }
  EXPECT_EQ(sweep.size, 16);
  EXPECT_EQ(seen, "0416 2416 0516 0436 0417 2537 ");

  EXPECT_THAT(refusal_of([&] { Sweep(flags.with({{"--A", "f16,c64"}})); }), HasSubstr("--A has the type 'c64'"));
  EXPECT_THAT(refusal_of([&] {
                Sweep(flags.with({{"--swizzle_size", "1:200000"}}));
              }),
              HasSubstr("--swizzle_size has 200000 values, but"));
}

TEST(Flags, NoValueStopsASweepHalfway) {
  const Flags grouped{{"--operation", "grouped_gemm"}};
  const Flags experts{{"--operation", "moe_experts"}, {"--m", "8"}, {"--n", "8"}, {"--k", "8"}};
  EXPECT_EQ(Sweep(experts.with({{"--num_groups", "4,8"}, {"--top_k", "2,4"}})).size, 4);
  for (const auto& [flags, message] : std::vector<std::pair<Flags, const char*>>{
           {experts.with({{"--num_groups", "2,8"}, {"--top_k", "2,4"}}), "--top_k is '4'"},
           {grouped.with({{"--num_groups", "2,0,3"}}), "--num_groups is '0'"},
           {grouped.with({{"--num_groups", "2,65537,3"}}), "--num_groups is '65537'"},
           {{{"--B", "bf16,int4"}, {"--batch_count", "1,2,1"}}, "takes no batch"},
           {{{"--m", "1,2147483647,1"}, {"--n", "2147483647,1"}}, "too large"},
           {{{"--raster_order", "M,up"}}, "--raster_order is 'up'"},
       }) {
    EXPECT_THAT(refusal_of([asked = flags] { Sweep{asked}; }), HasSubstr(message));
  }
}

TEST(Flags, CutlassFlagsAreRenamedDroppedOrRefused) {
  EXPECT_EQ(without_alias("--problem-size::k=8"), "--k=8");
  EXPECT_EQ(without_alias("--cluster-shape-fallback::n=0"), "--cluster_n_fallback=0");
  EXPECT_EQ(without_alias("--cluster-shape::n=2"), "--cluster_n=2");
  EXPECT_EQ(without_alias("--use-pdl"), "--use_pdl");
  const test::Scratch scratch;
  const std::string profile = "profile --mode=enumerate --arch=sm_90 ";
  const std::string plain = scratch.succeed(profile);
  for (const char* word : {"--providers=CUTLASS", "--error-on-no-match", "--use-cuda-graphs=1", "--sleep-duration=0"}) {
    EXPECT_EQ(scratch.succeed(profile + word), plain) << word;
  }
  for (const std::string flag : {"--epsilon", "--providers", "--devices"}) {
    scratch.expect_refusal(profile + flag + "=0,1", "raddle: " + flag + " is");
  }
  scratch.expect_refusal(profile + "--runtime-input-datatype::a=0,1", "raddle: --runtime_input_datatype_a is");
  const std::string planned = "--mode=enumerate --arch=sm_90 --kernels=pingpong_128x128x64_1x1*_ab_ ";
  EXPECT_EQ(scratch.profile(planned + "--devices=1").at(0).at("device"), "cuda:1");
  EXPECT_EQ(scratch.profile(planned + "--use-pdl").at(0).at("use_pdl"), "true");
}

TEST(Flags, DistNamesWhatIsWrong) {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"poisson", "--dist is 'poisson'"},
           {"uniform,mean:1", "the keys of uniform are min, max, scale"},
           {"uniform,min", "the item 'min'"},
           {"uniform,min:1,min:2", "the item 'min:2'"},
           {"uniform,min:5", "--dist's max is 4, but must be from 5"},
           {"gaussian,pnzA:50", "--dist's pnzA is 50"},
           {"gaussian,mean:1e300", "--dist's mean is 1e+300"},
           {"sequential,scale:0.5", "whole number"},
       }) {
    EXPECT_THAT(refusal_of([dist = text] { parse_data({{"--dist", dist}}); }), HasSubstr(message));
  }
}

TEST(Flags, TypesFollowA) {
  const auto types = [](const char* a, const char* b) {
    const Workload w = parse_types({{"--A", a}, {"--B", b}});
    return fmt::format("{} {} {}", tensor_text(w.a, w.tf32), tensor_text(w.b, w.tf32), tensor_text(w.d));
  };
  EXPECT_EQ(types("", ""), "bf16:row bf16:column bf16:row");
  EXPECT_EQ(types("F16:n", ""), "f16:column f16:column f16:row");
  EXPECT_EQ(types("", "int8:t"), "s8:row s8:row s32:row");
  EXPECT_EQ(types("tf32", "*:row"), "tf32:row tf32:row f32:row");
  EXPECT_THAT(refusal_of([&] { types("tf32", "f32"); }), HasSubstr("both or neither"));
  EXPECT_THAT(refusal_of([&] { types("c64", ""); }), HasSubstr("--A has the type 'c64'"));
  EXPECT_THAT(refusal_of([&] { types("", "f16:diagonal"); }), HasSubstr("--B has the order 'diagonal'"));
}

TEST(Profile, CountsAndNamesFilesAsCutlassDoes) {
  Workload workload{.m = 128, .n = 128, .k = 8192};
  EXPECT_EQ(byte_count(workload), 4227072);
  EXPECT_EQ(flop_count(workload), 268468224);
  workload.c = Tensor{DType::f32};
  EXPECT_EQ(byte_count(workload), 4194304 + 2 * 4 * 128 * 128);
  EXPECT_EQ(profile_path("data.csv", "gemm"), "data.gemm.csv");
  EXPECT_EQ(profile_path("runs.csv/data", "gemm"), "runs.csv/data.gemm.csv");
}

std::string summary(std::string_view suite) {
  std::string text;
  for (const SuiteRow& row : parse_suite(suite, {})) {
    Cells cells = row_cells(row.workload, {}, {}, {}, NAN) | row.cells();
    const Words columns = bench_columns(row.workload);
    for (const std::string_view column : std::span(columns).first(7)) text += cells[column].text + "|";
  }
  return text;
}

TEST(Suite, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = "class,name,m,n,k,a,b\nbig,one,1,20,300,row,column\nbig,twö,4,5,6,column,row\n";
  std::string utf16 = "\xff\xfe";
  for (const char16_t unit : std::u16string(u"class\tname\tm\tn\tk\ta\tb\r\nbig\tone\t1\t20\t300\trow\tcolumn\r\n"
                                            u"big\ttwö\t4\t5\t6\tcolumn\trow")) {
    utf16 += {static_cast<char>(unit), '\0'};
  }
  for (const std::string& variant : std::vector<std::string>{
           clean,
           utf16,
           "class,name,m,n,k,a,b\nbig,one,1,20,300,row,column\nbig,tw\xf6,4,5,6,column,row\n",
           "\xef\xbb\xbf" + clean,
           "\"Title\nclass,name,m,n,k,a,b,\"two\nlines\"\nbig,one,1,20,300,row,column,x\nbig,twö,4,5,6,column,row\n",
           "\"Title\n\"class\",\"name\",m,n,k,a,b\nbig,one,1,20,300,row,column\nbig,twö,4,5,6,column,row\n",
           "Title,\"12\nclass,\"name\",m,n,k,a,b\nbig,one,1,20,300,row,column\nbig,twö,4,5,6,column,row\n",
           "Shapes, for the 12\" rack\n\n" + clean + ",,,,,,\n\n",
           "sep=;\r\nclass;name;m;n;k;a;b\r\nbig;one;1;20,00;300;row;column\r\nbig;twö;4;5;6;column;row\r\n",
           "class,name,m,n,k,a,b,\rbig,one,1.0,20,300,row,column,\r\rbig,twö,4,5,6,column,row,",
           "\"Class\", \"Name\" , M ,N,K,A,B\n big , \"one\" ,\"1\", 20,300,ROW,Column\nbig,twö,4,5,6,col,t\n",
           "b,a,note,k,n,m,name,class\ncolumn,row,\"a, \"\"b\"\"\nc\",300,20,1,one,big\nrow,column,,6,5,4,twö,big\n",
       }) {
    EXPECT_EQ(summary(variant), "big|one|1|20|300|row|column|big|twö|4|5|6|column|row|") << variant;
  }
  EXPECT_EQ(summary("name,m,n,k\n\x80\x96\x9f,1,2,3"), "all|€–Ÿ|1|2|3|row|column|");
  EXPECT_EQ(summary("\ufeffname,m,n,k\nö,1\u00a0,2,3\n\xf6\x81,4,5,6"),
            "all|ö|1|2|3|row|column|all|ö\ufffd|4|5|6|row|column|");
  EXPECT_EQ(summary("m,n,k\n1,2,3"), "all|1x2x3|1|2|3|row|column|");
}

TEST(Suite, AGroupedTrainRowHasThreePasses) {
  const char* suite = "Class;Group Sizes;K;N\nTrain;5  0 2;30;20\ndecode;0;30;20\n";
  EXPECT_EQ(summary(suite),
            "Train|7x20x30-g3|forward|3|7|20|30|Train|7x20x30-g3|input_gradient|3|7|20|30|"
            "Train|7x20x30-g3|weight_gradient|3|7|20|30|decode|0x20x30-g1|forward|1|0|20|30|");
  std::vector<std::string> products;
  for (const SuiteRow& row : parse_suite(suite, {})) {
    const Workload& w = row.workload;
    products.push_back(
        fmt::format("{} {} {} {}", shape_text(w), order_name(w.a.order), order_name(w.b.order), byte_count(w)));
  }
  // The empty group's weights are not read, but their gradient is written.
  EXPECT_THAT(products,
              ElementsAre("3 groups of rows in 7x20x30 row column 3100", "3 groups of rows in 7x30x20 row row 3100",
                          "3 groups of K in 20x30x7 column row 4300", "1 group of rows in 0x20x30 row column 0"));
}

TEST(Suite, ReadsBatchesAndBiases) {
  const auto read = [](const char* suite) {
    std::vector<std::string> found;
    for (const SuiteRow& row : parse_suite(suite, parse_types({{"--dtype", "f16"}}))) {
      const Workload& w = row.workload;
      found.push_back(fmt::format("{} {} {}", row.title(), w.batch, w.bias ? tensor_text(*w.bias) : "none"));
    }
    return found;
  };
  EXPECT_THAT(read("m;n;k;Batches;Has Bias\n1;2;3;4,0;TRUE\n1;2;3;;\n1;2;3;5;0\n"),
              ElementsAre("1x2x3x4-bias 4 f16:row", "1x2x3 1 none", "1x2x3x5 5 none"));
  EXPECT_THAT(read("m,n,k,batch,batch_count,bias\n1,2,3,4,4,yes\n"), ElementsAre("1x2x3 1 none"));
  EXPECT_THAT(read("class,name,n,k,group_sizes,has_bias\ntrain,x,2,3,4 5,true\n"),
              ElementsAre("x forward 1 f16:row", "x input_gradient 1 none", "x weight_gradient 1 none"));
}

TEST(Suite, ErrorsNameLineAndColumn) {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"", "line 1, column 1: no header"},
           {"title\nm,n,depth\n1,2,3\n", "line 2, column 4: the header has no column 'k'"},
           {"m,n,k,M\n", "line 1, column 4: a second column is named 'm'"},
           {"m,n,k\n", "line 2, column 1: no rows"},
           {"m,n,k\n\n1,x,3\n", "line 3, column 2: n is 'x'"},
           {"m,n,k\n1,2\n", "line 2, column 3: k is empty"},
           {"m,n,k\n1,2,0\n", "line 2, column 3: k is '0'"},
           {"m,n,k\n1,2,2147483648\n", "from 1 to 2147483647"},
           {"m,n,k\n\n2147483647,2147483647,1\n", "line 3, column 2: 2147483647x2147483647x1 is too large"},
           {"m;n;k\n4.000;2;3\n", "line 2, column 1: m is '4.000'"},
           {"m,n,k\n4,096,2,3\n", "line 2, column 4: '3' lies past"},
           {"name,m,n,k,a\n\"two\nlines\",1,2,3,row\nx,1,2,3,up\n", "line 4, column 5: a is 'up'"},
           {"m,n,k\n1,\"2,3\n", "line 2, column 2: a quote is opened"},
           {"m,n,k,batches\n1,2,3,0\n", "line 2, column 4: batches is '0'"},
           {"m,n,k,batches\n2147483647,1,1,2147483647\n", "2147483647x1x1x2147483647 is too large"},
           {"m,n,k,b,batches\n1,2,3,int4,2\n", "line 2, column 5: batches is '2', but must be 1 where"},
           {"m,n,k,has_bias\n1,2,3,f32\n", "line 2, column 4: has_bias is 'f32', but must be true or false"},
           {"n,k,batches,group_sizes\n", "cannot have the column 'batches'"},
           {"n,group_sizes\n", "no column 'k', but group_sizes, n and k"},
           {"n,k,a,group_sizes\n", "line 1, column 3: a suite with group_sizes cannot have the column 'a'"},
           {"n,k,group_sizes\n1,2\n", "line 2, column 3: group_sizes is empty"},
           {"n,k,group_sizes\n1,2,3 -4\n", "line 2, column 3: group_sizes is '3 -4'"},
           {"n,k,group_sizes\n1,2,2147483647 1\n", "at most 2147483647 in all"},
       }) {
    EXPECT_THAT(refusal_of([suite = text] { summary(suite); }), HasSubstr(message));
  }
}

TEST(Suite, HasAtMostAMillionProblems) {
  std::string text = "class,n,k,group_sizes\n";
  for (std::size_t problems = 0; problems < kMaxProblems; problems += 3) text += "train,1,1,1\n";
  EXPECT_EQ(refusal_of([&] { parse_suite(text, {}); }),
            "line 333335, column 1: a suite may have at most 1000000 problems");
}

TEST(Csv, NoCellRunsAsAFormula) {
  EXPECT_EQ(csv_cell("=1+1"), "'=1+1");
  EXPECT_EQ(csv_cell(" @SUM(A1,A2)"), "\"' @SUM(A1,A2)\"");
  EXPECT_EQ(csv_cell("-2+3"), "'-2+3");
  EXPECT_EQ(csv_cell("a;=1"), "\"a;'=1\"");
  EXPECT_EQ(csv_cell("-1.5"), "-1.5");
  EXPECT_EQ(csv_cell("say \"a-b\""), "\"say \"\"a-b\"\"\"");
}

}  // namespace
}  // namespace raddle::detail::cli
