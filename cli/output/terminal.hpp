// What the commands print, and a line at the foot of a terminal that says how far a long run has come.
#pragma once

#include <chrono>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

/// Writes a line to stdout at once. A line end that it already has counts.
void say_line(std::string_view line);

template <class... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  say_line(fmt::format(format, std::forward<Values>(values)...));
}

/// Writes "raddle: " and the message to stderr.
void complain(std::string_view message);

/// Shows on stderr while it lives, after those that are older. Files and pipes never see it. Any thread may advance it.
class Progress {
 public:
  /// `things` is a plural, as "rows". A single thing shows nothing.
  Progress(std::size_t total, const char* things);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::size_t count = 1);
  [[nodiscard]] std::string text() const;

 private:
  std::size_t total_;
  const char* things_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace raddle::detail::cli
