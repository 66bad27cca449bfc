// A temporary folder in which a test keeps files and runs the program.
#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::test {

struct Finished {
  int exit_code = -1;
  std::string out;
  std::string err;
};

using Row = std::map<std::string, std::string>;

int occurrences(std::string_view text, std::string_view piece);

bool has_hopper();

/// Matches so many rows of `profile`, all of which passed.
inline auto passed(std::size_t count) {
  return testing::AllOf(testing::SizeIs(count), testing::Each(testing::IsSupersetOf(Row{{"Disposition", "passed"}})));
}

class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::string path(const std::string& name) const { return folder_ + "/" + name; }
  void write(const std::string& name, const std::string& text) const;
  [[nodiscard]] std::string read(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> files() const;
  /// The rows of a CSV file, each by column name.
  [[nodiscard]] std::vector<Row> table(const std::string& name) const;

  /// Runs `raddle arguments` in the folder. `variables` is shell text, as "A=1 B=2"; no tuning file is inherited.
  [[nodiscard]] Finished raddle(const std::string& arguments, const std::string& variables = "") const;
  /// Likewise, but expects success, and gives what was printed.
  std::string succeed(const std::string& arguments, const std::string& variables = "") const;  // NOLINT
  /// The rows that `raddle profile` writes, which must succeed.
  [[nodiscard]] std::vector<Row> profile(const std::string& arguments, const std::string& operation = "gemm") const;
  /// Expects exit code 2, and `message` within what is written to stderr.
  void expect_refusal(const std::string& arguments, const std::string& message) const;

 private:
  std::string folder_;
};

}  // namespace raddle::test
