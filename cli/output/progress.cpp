#include "cli/output/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

std::mutex mutex;
std::vector<const Progress*> showing;

/// A line that wrapped could not be erased.
std::size_t usable_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1U : 79;
}

}  // namespace

Progress::Progress(std::size_t total, const char* things)
    : total_(total), things_(things), shown_(total > 1 && isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb") {
  if (!shown_) return;
  const std::lock_guard lock(mutex);
  showing.push_back(this);
  draw();
}

Progress::~Progress() {
  if (!shown_) return;
  const std::lock_guard lock(mutex);
  std::erase(showing, this);
  draw();
}

void Progress::advance(std::size_t count) {
  if (!shown_) return;
  const std::lock_guard lock(mutex);
  done_ += count;
  draw();
}

void Progress::write_above(std::FILE* stream, std::string_view lines) {
  const std::lock_guard lock(mutex);
  if (!showing.empty()) std::fputs(kEraseLine, stderr);
  std::fwrite(lines.data(), 1, lines.size(), stream);
  std::fflush(stream);
  if (!showing.empty()) draw();
}

std::string Progress::text() const {
  std::string count = fmt::format("{} of {} {}", done_, total_, things_);
  const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (done_ == 0 || done_ >= total_ || spent < 1) return count;
  const auto left = static_cast<std::size_t>(spent * static_cast<double>(total_ - done_) / static_cast<double>(done_));
  return fmt::format("{}, about {}:{:02} left", count, left / 60, left % 60);
}

void Progress::draw() {
  std::string line;
  for (const Progress* progress : showing) line += fmt::format("[{}] ", progress->text());
  std::fputs((kEraseLine + line.substr(0, usable_columns())).c_str(), stderr);
}

}  // namespace raddle::detail::cli
