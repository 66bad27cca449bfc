#include <fmt/core.h>

#include <atomic>
#include <iostream>

#include "raddle/error.hpp"
#include "src/backend/cuda/first_use.hpp"
#include "src/core/names.hpp"
#include "src/jit/entry.hpp"
#include "src/jit/parallel.hpp"
#include "tools/compile/commands.hpp"
#include "tools/compile/shipped_set.hpp"

namespace raddle::detail::tool {

void ship(const std::filesystem::path& folder, const std::string& pattern) {
  namespace fs = std::filesystem;
  std::vector<KernelSource> sources;
  for (ShippedKernel& kernel : shipped_kernels()) {
    if (matches(pattern, kernel.source.name)) sources.push_back(std::move(kernel.source));
  }
  if (sources.empty()) throw Error(Error::Kind::no_kernel, fmt::format("no shipped kernel matches '{}'", pattern));

  // In whole lines, since a build's output is seldom a terminal.
  cuda::warm(sources, [](std::size_t done, std::size_t total) {
    if (done % 10 == 0 || done == total)
      std::cout << "-- Compiled " << done << " of " << total << " kernels\n" << std::flush;
  });
  fs::create_directories(folder);
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (file.extension() == kEntryExtension) fs::remove(file);
  }
  std::atomic<std::uintmax_t> bytes = 0;
  run_in_parallel(sources.size(),
                  [&](std::size_t index) { bytes += fs::file_size(cuda::ship(sources[index], folder)); });
  std::cout << fmt::format("-- Shipping {} kernels, {:.1f} MB\n", sources.size(), static_cast<double>(bytes) / 1e6);
}

void list() {
  for (const auto& [family, source] : shipped_kernels()) std::cout << family << ' ' << source.name << '\n';
}

}  // namespace raddle::detail::tool
