// --testlist-file: a CSV file whose first column holds kernels, and whose others are named after flags.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

inline constexpr std::size_t kMaxTestlistRows = 100'000;

/// Every UsageError from here names the file, a line and a column.
class Testlist {
 public:
  /// `bytes` are the file's.
  Testlist(std::string path, std::string_view bytes);

  /// The names of the columns that are no such flag.
  [[nodiscard]] const std::vector<std::string>& ignored() const { return ignored_; }

  using Use = std::function<void(const ProblemFlags&, const ChoiceFlags&)>;

  /// Calls `use` with each row's flags: its cells, and where it has none, those given.
  void for_each(const ProblemFlags& problem, const ChoiceFlags& choice, const Use& use) const;

 private:
  struct Line {
    std::size_t number = 0;
    std::vector<std::string> cells;
  };

  void read(std::string_view text);
  void name_columns(const Line& header);
  void apply(const Line& row, ProblemFlags problem, ChoiceFlags choice, const Use& use) const;
  /// The first column whose flag the message names and the row sets, else the kernel's. Counted from 0.
  [[nodiscard]] std::size_t column_blamed(std::string_view message, const Line& row) const;

  std::string path_;
  std::vector<std::string> flags_;  // each column's, by our name for it; empty if it is ignored
  std::vector<std::string> ignored_;
  std::vector<Line> rows_;
};

}  // namespace raddle::detail::cli
