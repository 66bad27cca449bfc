#include "src/backend/cuda/workers.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include "src/backend/cuda/nvrtc.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/file.hpp"
#include "src/jit/package.hpp"
#include "src/jit/parallel.hpp"
#include "src/jit/process.hpp"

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

void run_compile_program(const char* command, int input) {
  // Page faults take a tenth or more of the compiler's time, so it gets huge pages and keeps what it frees.
  constexpr const char* kMemory =
      "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000:glibc.malloc.mmap_threshold=0x2000000:"
      "glibc.malloc.trim_threshold=0x40000000";
  start_process({compile_program(), command}, input, "/dev/null", kMemory).wait();
}

void run_worker(const Job& job) {
  const std::string message = job.encoded();
  const File input(memfd_create("raddle-jobs", MFD_CLOEXEC));
  if (!move_all(write, input.get(), message) || lseek(input.get(), 0, SEEK_SET) != 0) return;
  run_compile_program("work", input.get());
}

void compile_in_workers(std::span<const KernelSource> sources, const std::function<void()>& advance) {
  if (!can_write_cache()) return;
  run_in_parallel(sources.size(), [&](std::size_t index) {
    run_worker(Job::of(sources[index]));
    if (advance) advance();
  });
}

}  // namespace raddle::detail::cuda
