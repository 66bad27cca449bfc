#include "cli/output/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <mutex>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

std::mutex mutex;
std::vector<const Progress*> showing;

void draw_progress() {
  std::string line;
  for (const Progress* progress : showing) line += fmt::format("[{}] ", progress->text());
  winsize size{};  // a line that wrapped could not be erased
  const std::size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  std::fputs((kEraseLine + line.substr(0, columns - 1)).c_str(), stderr);
}

void write_above_progress(std::FILE* stream, std::string_view line) {
  const std::lock_guard lock(mutex);
  if (!showing.empty()) std::fputs(kEraseLine, stderr);
  std::fwrite(line.data(), 1, line.size(), stream);
  if (!line.ends_with('\n')) std::fputc('\n', stream);
  std::fflush(stream);
  if (!showing.empty()) draw_progress();
}

}  // namespace

void say_line(std::string_view line) { write_above_progress(stdout, line); }

void complain(std::string_view message) { write_above_progress(stderr, fmt::format("raddle: {}\n", message)); }

Progress::Progress(std::size_t total, const char* things) : total_(total), things_(things) {
  if (total <= 1 || isatty(STDERR_FILENO) != 1 || environment("TERM") == "dumb") return;
  const std::lock_guard lock(mutex);
  showing.push_back(this);
  draw_progress();
}

Progress::~Progress() {
  const std::lock_guard lock(mutex);
  if (std::erase(showing, this) > 0) draw_progress();
}

void Progress::advance(std::size_t count) {
  const std::lock_guard lock(mutex);
  done_ += count;
  if (!showing.empty()) draw_progress();
}

std::string Progress::text() const {
  std::string count = fmt::format("{} of {} {}", done_, total_, things_);
  const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (done_ == 0 || done_ >= total_ || spent < 1) return count;
  const auto left = static_cast<std::size_t>(spent * static_cast<double>(total_ - done_) / static_cast<double>(done_));
  return fmt::format("{}, about {}:{:02} left", count, left / 60, left % 60);
}

}  // namespace raddle::detail::cli
