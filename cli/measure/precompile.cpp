#include "cli/measure/precompile.hpp"

#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

std::vector<KernelSource> sources_of(const Plans& plans) {
  KernelSet kernels;
  for (const auto& plan : plans) kernels.add(*plan);
  return kernels.sources();
}

}  // namespace

void Precompiler::add(const KernelSource& source) {
  if (known_.try_emplace(source.name).second) waiting_.push_back(source);
}

void Precompiler::add(const Plans& plans) {
  for (const KernelSource& source : sources_of(plans)) add(source);
}

void Precompiler::build() {
  const std::vector<KernelSource> sources = std::exchange(waiting_, {});
  if (const std::vector<KernelSource> missing = cuda::not_compiled(sources); missing.size() > 1) {
    Progress progress(missing.size(), "kernels built");
    cuda::compile_in_workers(missing, [&] { progress.advance(); });
  }
  for (std::size_t index = 0; cuda::Diagnosis & diagnosis : cuda::check_sources(sources)) {
    known_[sources[index++].name] = std::move(diagnosis);
  }
}

cuda::Diagnosis Precompiler::diagnosis(const std::string& name) const {
  return known_.contains(name) ? known_.at(name) : cuda::Diagnosis{};
}

std::optional<std::string> Precompiler::failure(const Plans& plans) const {
  if (known_.empty()) return std::nullopt;  // as on the host
  for (const KernelSource& source : sources_of(plans)) {
    const cuda::Diagnosis found = diagnosis(source.name);
    if (found.registers == 0 && !found.faults.empty()) return found.faults.front();
  }
  return std::nullopt;
}

}  // namespace raddle::detail::cli
