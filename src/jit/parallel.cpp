#include "src/jit/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <limits>
#include <system_error>
#include <thread>
#include <vector>

namespace raddle::detail {
namespace {

/// A container often sees all of its host's cores, but may use only so much of their time.
std::size_t cores_in_quota() {
  std::size_t quota = 0;
  std::size_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;  // without a quota, the first word is no number
  return period == 0 ? std::numeric_limits<std::size_t>::max() : (quota + period - 1) / period;
}

}  // namespace

std::size_t usable_cores() {
  static const std::size_t kQuota = cores_in_quota();
  cpu_set_t cores;
  const bool is_known = sched_getaffinity(0, sizeof cores, &cores) == 0;
  return std::min(kQuota, is_known ? static_cast<std::size_t>(CPU_COUNT(&cores)) : std::thread::hardware_concurrency());
}

void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&] {
    for (std::size_t index = next++; index < count && !failed; index = next++) {
      try {
        job(index);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  };
  {
    const std::size_t wanted = count <= 1 ? count : std::min(count, usable_cores());  // asking takes a system call
    std::vector<std::jthread> threads;
    try {
      while (threads.size() + 1 < wanted) threads.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace raddle::detail
