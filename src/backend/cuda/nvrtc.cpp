#include "src/backend/cuda/nvrtc.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <sstream>
#include <vector>

#include "raddle/error.hpp"
#include "src/backend/cuda/compiler.hpp"
#include "src/backend/cuda/driver.hpp"
#include "src/core/registry.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestNvrtc = 12050;  // the first with the "C" constraint of asm, which kernels/lib/arch/wgmma.cuh uses
constexpr int kNewestMajor = 13;

std::mutex adding;
std::vector<fs::path>& added_folders() {
  static auto& folders = *new std::vector<fs::path>;
  return folders;
}

/// In order of preference. The empty path stands for the loader's own search.
std::vector<fs::path> search_folders() {
  const std::lock_guard lock(adding);
  std::vector<fs::path> folders = added_folders();
  const auto add_toolkit = [&](const fs::path& root) {
    if (!root.empty()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
  };
  add_toolkit(environment("CUDA_HOME"));
  add_toolkit(environment("CUDA_PATH"));
  folders.emplace_back();
  // The loader stops at the first that it finds, which may be of no use.
  std::istringstream loader_path{std::string(environment("LD_LIBRARY_PATH"))};
  for (std::string folder; std::getline(loader_path, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  add_toolkit("/usr/local/cuda");
  return folders;
}

/// Those that the driver may refuse come last.
std::vector<int> majors_by_preference() {
  std::vector<int> majors = loadable_majors();
  for (int major = majors.front() + 1; major <= kNewestMajor; ++major) majors.push_back(major);
  return majors;
}

bool compiles_for(const Nvrtc& compiler, int arch) {
  int count = 0;
  compiler.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(static_cast<std::size_t>(count));
  compiler.nvrtcGetSupportedArchs(known.data());
  return std::ranges::find(known, arch) != known.end();
}

Nvrtc open_nvrtc(const SharedLibrary& library, int arch) {
  Nvrtc result;
  library.bind("nvrtcVersion", result.nvrtcVersion);
  int major = 0;
  int minor = 0;
  result.nvrtcVersion(&major, &minor);
  result.path = library.path();
  result.version = major * 1000 + minor * 10;
  if (result.version < kOldestNvrtc) {
    throw Error(Error::Kind::unavailable, fmt::format("{} is only version {}.{}", result.path, major, minor));
  }
#define RADDLE_BIND(name) library.bind(#name, result.name);
  RADDLE_NVRTC_FUNCTIONS(RADDLE_BIND)
#undef RADDLE_BIND
  if (arch != 0 && !compiles_for(result, arch)) {
    throw Error(Error::Kind::unavailable,
                fmt::format("{} is version {}.{}, which does not know sm_{}", result.path, major, minor, arch));
  }
  // NVRTC does not tell its patch level, but its size does.
  std::error_code ignored;
  result.identity = fmt::format("NVRTC {}.{} of {} bytes", major, minor, fs::file_size(result.path, ignored));
  // NVRTC opens this by name alone, which fails outside the loader's path unless it is loaded already.
  const SharedLibrary builtins(
      fs::path(result.path).replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)));
  return result;
}

std::vector<fs::path> files_in(const std::vector<fs::path>& folders) {
  std::vector<fs::path> files;
  for (const int major : majors_by_preference()) {
    for (const fs::path& folder : folders) files.push_back(folder / fmt::format("libnvrtc.so.{}", major));
  }
  return files;
}

Nvrtc find_nvrtc(int arch) {
  const fs::path chosen = environment("RADDLE_NVRTC");
  std::error_code ignored;
  const bool is_file = !chosen.empty() && !fs::is_directory(chosen, ignored);
  const std::vector<fs::path> folders = chosen.empty() ? search_folders() : std::vector{chosen};
  std::string reasons;
  for (const fs::path& file : is_file ? std::vector{chosen} : files_in(folders)) {
    try {
      return open_nvrtc(SharedLibrary(file), arch);
    } catch (const Error& error) {
      reasons += fmt::format("\n  {}", error.what());
    }
  }
  throw Error(Error::Kind::unavailable,
              fmt::format("NVRTC 12.5 or later{} was not found{}: install a recent CUDA toolkit, or `pip install "
                          "nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), or set RADDLE_NVRTC to "
                          "the library's path. Tried:{}",
                          arch == 0 ? "" : fmt::format(" that knows sm_{}", arch),
                          chosen.empty() ? "" : " at RADDLE_NVRTC=" + chosen.native(), reasons));
}

}  // namespace

std::vector<int> loadable_majors() {
  const int driver_major = driver_version() / 1000;
  std::vector<int> majors;
  const int newest = driver_major >= kOldestNvrtc / 1000 ? driver_major : kNewestMajor;
  for (int major = newest; major >= kOldestNvrtc / 1000; --major) majors.push_back(major);
  return majors;
}

void add_nvrtc_folder(const std::string& folder) {
  const std::lock_guard lock(adding);
  added_folders().emplace_back(folder);
}

const Nvrtc& nvrtc(int arch) {
  static auto& found = *new Registry<int, Nvrtc>;
  return found.find_or_make(arch, [arch] { return find_nvrtc(arch); });
}

}  // namespace raddle::detail::cuda
