#include "cli/measure/precompile.hpp"

#include "cli/output/progress.hpp"
#include "raddle/error.hpp"

namespace raddle::detail::cli {

void Precompiler::add(KernelSource source) {
  if (known_.insert(source.name).second) waiting_.push_back(std::move(source));
}

void Precompiler::add(const KernelConfig& kernel) { add(kernel_of(kernel).source); }

void Precompiler::add(const Plan& plan) {
  for (const auto& launch : plan.launches) add(launch.kernel->source);
}

std::vector<Precompiler::Built> Precompiler::build() {
  const std::vector<KernelSource> sources = std::exchange(waiting_, {});
  if (const std::vector<KernelSource> missing = cuda::not_compiled(sources); missing.size() > 1) {
    Progress progress(missing.size(), "kernels built");
    cuda::compile_in_workers(missing, [&] { progress.advance(); });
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
