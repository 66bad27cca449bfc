// Compiled kernels: from the package, from the disk cache, or from NVRTC. None of this needs a GPU or a driver.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "src/jit/source.hpp"

namespace raddle::detail::cuda {

struct CompiledKernel {
  std::string cubin;
  std::string log;  // ptxas's, verbose
};

/// The package's kernel if it ships one, and otherwise NVRTC's, through the cache. Throws Error: `unavailable` if that
/// takes NVRTC and there is none, `failed` with the log if the source does not compile.
CompiledKernel compile(const KernelSource& source);

/// What compile() gives, if that takes no compilation.
std::optional<CompiledKernel> find_compiled(const KernelSource& source);

/// Writes NVRTC's kernel into `folder`, in the form that a package ships. Returns the file.
std::filesystem::path ship(const KernelSource& source, const std::filesystem::path& folder);

/// The PTX that ptxas was given, for people to read. It is not cached.
std::string compile_to_ptx(const KernelSource& source);

/// Looks for libnvrtc.so.N in this folder, before the toolkit. It counts only until NVRTC has been found.
void add_nvrtc_folder(const std::string& folder);

/// What ptxas's log says of a kernel.
struct Diagnosis {
  int registers = 0;
  std::vector<std::string> faults;  // spills, local memory, and WGMMA batches that ptxas serialised or made wait
};

Diagnosis diagnose(const CompiledKernel& kernel);

/// Compiles on all cores, through the cache, and gives the diagnoses in order. A kernel that does not compile has the
/// compiler's message as its fault. Throws Error (unavailable) without NVRTC.
std::vector<Diagnosis> check_sources(std::span<const KernelSource> sources);

}  // namespace raddle::detail::cuda
