// Fills the disk cache on all cores, and tells how each kernel compiled.
#pragma once

#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

/// Builds each only once in a process.
inline std::vector<cuda::Diagnosis> precompile(const std::vector<KernelSource>& sources) {
  static std::map<std::string, cuda::Diagnosis> known;
  std::vector<KernelSource> fresh = sources;
  std::erase_if(fresh, [](const KernelSource& source) { return known.contains(source.name); });
  if (const std::vector<KernelSource> missing = cuda::not_compiled(fresh); missing.size() > 1) {
    Progress progress(missing.size(), "kernels built");
    cuda::compile_in_workers(missing, [&] { progress.advance(); });
  }
  for (auto source = fresh.begin(); const auto& found : cuda::check_sources(fresh)) known[source++->name] = found;
  std::vector<cuda::Diagnosis> all(sources.size());
  std::ranges::transform(sources, all.begin(), [](const KernelSource& source) { return known.at(source.name); });
  return all;
}

}  // namespace raddle::detail::cli
