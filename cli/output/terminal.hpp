// What the commands print, and a line at the foot of a terminal that says how far a long run has come.
#pragma once

#include <unistd.h>

#include <chrono>
#include <mutex>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Shows on stderr while it lives, after those that are older. Files and pipes never see it. Any thread may advance it.
class Progress {
 public:
  /// `things` is a plural, as "rows". A single thing shows nothing.
  Progress(std::size_t total, const char* things) : total_(total), things_(things) {
    if (total > 1 && isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb") redraw([&] { all_.push_back(this); });
  }
  Progress(const Progress&) = delete;
  ~Progress() {
    redraw([&] { std::erase(all_, this); });
  }

  void advance(std::size_t count = 1) {
    redraw([&] { done_ += count; });
  }

  /// Erases the line, makes a change, and draws the line again. It is not let wrap, or it could not be erased.
  static void redraw(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    if (!all_.empty()) std::fputs("\r\x1b[K", stderr);
    change();
    for (const Progress* each : all_) std::fputs(fmt::format("\x1b[?7l[{}] \x1b[?7h", each->text()).c_str(), stderr);
  }

 private:
  [[nodiscard]] std::string text() const {
    const double spent = seconds_since(start_);
    const std::size_t left = spent < 1 || done_ == 0 ? 0 : static_cast<std::size_t>(spent) * (total_ - done_) / done_;
    return fmt::format("{} of {} {}{}", done_, total_, things_,
                       left == 0 ? "" : fmt::format(", about {}:{:02} left", left / 60, left % 60));
  }

  static inline std::mutex mutex_;
  static inline std::vector<const Progress*> all_;
  std::size_t total_;
  const char* things_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Writes a line at once. A line end that it already has counts.
inline void say_line(const std::string& line, std::FILE* stream = stdout) {
  Progress::redraw([&] {
    std::fputs((line.ends_with('\n') ? line : line + '\n').c_str(), stream);
    std::fflush(stream);
  });
}

template <class... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  say_line(fmt::format(format, std::forward<Values>(values)...));
}

template <class... Values>
void complain(fmt::format_string<Values...> format, Values&&... values) {
  say_line("raddle: " + fmt::format(format, std::forward<Values>(values)...), stderr);
}

/// A cell of a table for people. A negative width aligns it to the left.
struct Field {
  std::string_view heading;
  int width;
  std::string text;
};

/// NaN shows as "-".
inline std::string rounded(double value, int decimals) {
  return std::isnan(value) ? "-" : fmt::format("{:.{}f}", value, decimals);
}

inline void say_row(const std::vector<Field>& fields, bool with_headings) {
  std::string headings;
  std::string line;
  for (const auto& [heading, width, text] : fields) {
    const auto format = fmt::runtime(width < 0 ? "{:<{}} " : "{:>{}} ");
    headings += fmt::format(format, heading, std::abs(width));
    line += fmt::format(format, printable(text), std::abs(width));
  }
  if (with_headings) say("{}", trim(headings));
  say_line(line.substr(0, line.find_last_not_of(' ') + 1));
}

}  // namespace raddle::detail::cli
