#include "cli/measure/precompile.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <span>

#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// A worker that cannot start or that fails only costs time: what it leaves undone is compiled in this process.
void compile_in_worker(std::span<const KernelSource> sources) {
  std::string message;
  for (const KernelSource& source : sources) {
    for (const std::string& part : {source.name, std::to_string(source.arch), source.text}) message += part + '\0';
  }
  const int input = memfd_create("raddle-sources", MFD_CLOEXEC);
  if (input < 0) return;
  if (pwrite(input, message.data(), message.size(), 0) == static_cast<ssize_t>(message.size())) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    std::string program = "raddle";
    std::string command = kWorkerCommand;
    const std::array<char*, 3> arguments{program.data(), command.data(), nullptr};
    pid_t worker = 0;
    if (posix_spawn(&worker, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) == 0) {
      while (waitpid(worker, nullptr, 0) < 0 && errno == EINTR) continue;
    }
    posix_spawn_file_actions_destroy(&actions);
  }
  close(input);
}

}  // namespace

int run_compile_worker() {
  std::string message;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(STDIN_FILENO, block.data(), block.size())) > 0;) {
    message.append(block.data(), static_cast<std::size_t>(count));
  }
  const std::vector<std::string_view> parts = split_exactly(message, '\0');
  int status = 0;
  for (std::size_t at = 0; at + 2 < parts.size(); at += 3) {
    try {
      cuda::compile({std::string(parts[at]), std::string(parts[at + 2]),
                     static_cast<int>(to_integer(parts[at + 1]).value_or(0))});
    } catch (const Error&) {
      status = 1;  // the parent meets the same error, and reports it
    }
  }
  return status;
}

void Precompiler::add(KernelSource source) {
  if (known_.insert(source.name).second) waiting_.push_back(std::move(source));
}

void Precompiler::add(const KernelConfig& kernel) { add(kernel_of(kernel).source); }

void Precompiler::add(const Plan& plan) {
  for (const auto& launch : plan.launches) add(launch.kernel->source);
}

std::vector<Precompiler::Built> Precompiler::build() {
  const std::vector<KernelSource> sources = std::exchange(waiting_, {});
  if (sources.size() > 1) {
    // Enough batches to keep the cores evenly busy, and no more, since each pays for starting NVRTC.
    const std::size_t size = std::clamp<std::size_t>(sources.size() / 48, 1, 16);
    Progress progress(sources.size(), "kernels built");
    run_in_parallel(ceil_div(sources.size(), size), [&](std::size_t batch) {
      const std::size_t count = std::min(size, sources.size() - batch * size);
      compile_in_worker(std::span(sources).subspan(batch * size, count));
      progress.advance(count);
    });
  }
  std::vector<Built> built;
  for (cuda::Diagnosis& diagnosis : cuda::check_sources(sources)) {
    built.push_back({sources[built.size()].name, std::move(diagnosis)});
  }
  return built;
}

std::vector<Precompiler::Built> Precompiler::build_or_throw() {
  std::vector<Built> built = build();
  for (const Built& kernel : built) {
    if (!kernel.compiled()) throw Error(Error::Kind::failed, kernel.diagnosis.faults.front());
  }
  return built;
}

}  // namespace raddle::detail::cli
