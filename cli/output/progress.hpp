// A line at the foot of a terminal that says how far a long run has come. Files and pipes never see it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>

namespace raddle::detail::cli {

/// Shows on stderr while it lives, after those that are older. Any thread may advance it.
class Progress {
 public:
  /// `things` is a plural, as "rows". A single thing shows nothing.
  Progress(std::size_t total, const char* things);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::size_t count = 1);

  /// Writes whole lines to `stream` at once, above the line of progress.
  static void write_above(std::FILE* stream, std::string_view lines);

 private:
  [[nodiscard]] std::string text() const;
  static void draw();

  std::size_t total_;
  const char* things_;
  bool shown_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace raddle::detail::cli
