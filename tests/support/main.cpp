// The entry point of every test program: a kernel cache of the build's own, and a watchdog.
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/support/paths.hpp"

namespace {

void report_hang(int /*signal*/) {
  constexpr std::string_view kMessage = "\nwatchdog: this test hangs (RADDLE_TEST_TIMEOUT sets the seconds)\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(EXIT_FAILURE);
}

/// Ends the process when a test runs too long, since nothing else gets a hung kernel off a GPU.
class Watchdog : public testing::EmptyTestEventListener {
 public:
  explicit Watchdog(unsigned seconds) : seconds_(seconds) { std::signal(SIGALRM, report_hang); }

  void OnTestStart(const testing::TestInfo& /*test*/) override { alarm(seconds_); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { alarm(0); }

 private:
  unsigned seconds_;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  setenv("RADDLE_CACHE_DIR", (std::string(raddle::test::build_directory()) + "/kernel-cache").c_str(), 0);
  setenv("RADDLE_BACKGROUND_JOBS", "0", 0);  // few tests would use what it compiles
  const char* timeout = std::getenv("RADDLE_TEST_TIMEOUT");
  const unsigned long seconds = timeout != nullptr ? std::strtoul(timeout, nullptr, 10) : 540;
  testing::UnitTest::GetInstance()->listeners().Append(new Watchdog(static_cast<unsigned>(seconds)));
  return RUN_ALL_TESTS();
}
