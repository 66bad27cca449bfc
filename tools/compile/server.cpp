#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>

#include "src/backend/cuda/background.hpp"
#include "src/backend/cuda/workers.hpp"
#include "tools/compile/commands.hpp"

namespace raddle::detail::tool {
namespace {

/// The program's own threads come first, but it may be waiting for one of these kernels.
constexpr int kNiceness = 5;

/// A busy core slows its neighbours, so jobs that are not urgent start only while few others run.
class JobQueue {
 public:
  explicit JobQueue(std::size_t threads) : few_(std::max<std::size_t>(threads / 4, 1)) {}

  void push(cuda::Job job) {
    const std::lock_guard lock(mutex_);
    (job.is_urgent ? urgent_ : others_).push_back(std::move(job));
    changed_.notify_one();
  }

  void run_next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !urgent_.empty() || (!others_.empty() && running_ < few_); });
    std::deque<cuda::Job>& jobs = urgent_.empty() ? others_ : urgent_;
    const cuda::Job job = std::move(jobs.front());
    jobs.pop_front();
    ++running_;
    lock.unlock();
    cuda::run_worker(job);
    lock.lock();
    --running_;
  }

 private:
  std::size_t few_;
  std::size_t running_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<cuda::Job> urgent_;
  std::deque<cuda::Job> others_;
};

}  // namespace

void serve() {
  const std::size_t threads = cuda::background_jobs();
  // A group of its own keeps the terminal's signals away, and lets one signal end all the workers.
  if (fork() != 0 || setpgid(0, 0) != 0) return;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceness);
  static auto& queue = *new JobQueue(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    std::thread([] {
      for (;;) queue.run_next();
    }).detach();
  }
  while (std::optional<cuda::Job> job = cuda::Job::read(std::cin)) queue.push(*std::move(job));
  kill(0, SIGKILL);
}

}  // namespace raddle::detail::tool
