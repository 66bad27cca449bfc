#include "src/backend/cuda/first_use.hpp"

#include <algorithm>
#include <mutex>

#include "src/backend/cuda/background.hpp"
#include "src/backend/cuda/workers.hpp"
#include "src/core/refuse.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/eviction.hpp"
#include "src/jit/parallel.hpp"

namespace raddle::detail::cuda {
namespace {

/// As run_in_parallel(), with errors in the caller's name.
void run_for_caller(std::size_t count, const std::function<void(std::size_t)>& job) {
  run_in_parallel(count, [&, caller = CallName::get()](std::size_t index) {
    const CallName name(caller);
    job(index);
  });
}

}  // namespace

std::vector<KernelSource> not_compiled(std::span<const KernelSource> sources) {
  std::vector<KernelSource> missing;
  std::ranges::copy_if(sources, std::back_inserter(missing), [](const auto& source) { return !find_compiled(source); });
  return missing;
}

std::vector<CompiledKernel> compile_for_call(const Plan& plan, std::span<const detail::Kernel* const> kernels) {
  std::vector<CompiledKernel> compiled(kernels.size());
  std::vector<const detail::Kernel*> missing;
  std::vector<KernelSource> sources;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    if (std::optional<CompiledKernel> found = find_compiled(kernels[index]->source)) {
      compiled[index] = *std::move(found);
    } else {
      missing.push_back(kernels[index]);
      sources.push_back(kernels[index]->source);
    }
  }
  if (missing.empty()) return compiled;

  // A user's expression may not compile, and then neither would the other kernels that hold it.
  const bool may_fail = std::ranges::any_of(sources, [](const auto& source) { return !source.expression.empty(); });
  if (!may_fail) compile_in_background(plan, missing);
  if (sources.size() > 1 || !may_fail) compile_in_workers(sources);
  run_for_caller(kernels.size(), [&](std::size_t index) {
    if (compiled[index].cubin.empty()) compiled[index] = compile(kernels[index]->source);
  });
  if (may_fail) compile_in_background(plan, missing);
  return compiled;
}

std::size_t warm(std::span<const KernelSource> sources, const ShowProgress& show) {
  const std::vector<KernelSource> missing = not_compiled(sources);
  if (missing.empty()) return 0;
  // A call shrugs off a cache that it cannot write, but here that is the whole job.
  const std::string cache = cache_directory();
  if (!can_write_cache())
    refuse<Error::Kind::failed>("cannot write to the cache, {}; RADDLE_CACHE_DIR moves it", cache);
  const std::uintmax_t limit = cache_limit();

  std::mutex showing;
  std::size_t done = 0;
  show(done, missing.size());
  compile_in_workers(missing, [&] {
    const std::lock_guard lock(showing);
    show(++done, missing.size());
  });
  const std::vector<KernelSource> left = not_compiled(missing);
  run_for_caller(left.size(), [&](std::size_t index) { compile(left[index]); });
  if (const std::size_t lost = not_compiled(sources).size(); lost > 0) {
    refuse<Error::Kind::failed>("the cache, {}, did not keep {}; it is full, or needs a RADDLE_CACHE_MB above {}",
                                cache, counted(static_cast<std::int64_t>(lost), "kernel"), limit >> 20);
  }
  return missing.size();
}

}  // namespace raddle::detail::cuda
