#include "src/backend/cuda/workers.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>

#include "src/backend/cuda/nvrtc.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/file.hpp"
#include "src/jit/package.hpp"
#include "src/jit/parallel.hpp"

namespace raddle::detail::cuda {

Job Job::of(KernelSource source) {
  return {cuda::nvrtc(source.arch).path, std::filesystem::absolute(cache_directory()), std::move(source)};
}

// Each field ends in a NUL.
std::string Job::encoded() const {
  return fmt::format("{1}{0}{2}{0}{3}{0}{4}{0}{5} {6:d}{0}", '\0', nvrtc, cache, source.name, source.text, source.arch,
                     is_urgent);
}

std::optional<Job> Job::read(std::istream& stream) {
  Job job;
  for (std::string* field : {&job.nvrtc, &job.cache, &job.source.name, &job.source.text}) {
    std::getline(stream, *field, '\0');
  }
  stream >> job.source.arch >> job.is_urgent;
  return stream.get() == '\0' ? std::optional(std::move(job)) : std::nullopt;
}

std::optional<pid_t> start_worker(const char* command, int input) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, output, "/dev/null", O_WRONLY, 0);
  }
  std::string program = compile_program();
  std::string word = command;
  const std::array<char*, 3> arguments{program.data(), word.data(), nullptr};
  pid_t worker = 0;
  const int error = posix_spawn(&worker, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? std::optional(worker) : std::nullopt;
}

void wait_for_worker(pid_t worker) {
  while (waitpid(worker, nullptr, 0) < 0 && errno == EINTR) continue;
}

void run_worker(const Job& job) {
  const std::string message = job.encoded();
  const File input(memfd_create("raddle-jobs", MFD_CLOEXEC));
  if (!move_all(write, input.get(), message) || lseek(input.get(), 0, SEEK_SET) != 0) return;
  if (const std::optional<pid_t> worker = start_worker("work", input.get())) wait_for_worker(*worker);
}

void compile_in_workers(std::span<const KernelSource> sources, const std::function<void()>& advance) {
  if (!can_write_cache()) return;
  run_in_parallel(sources.size(), [&](std::size_t index) {
    run_worker(Job::of(sources[index]));
    if (advance) advance();
  });
}

}  // namespace raddle::detail::cuda
