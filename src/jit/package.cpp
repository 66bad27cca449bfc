// The package is trusted as the library itself is, so its files may have any owner.
#include "src/jit/package.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>

#include "raddle/error.hpp"
#include "src/jit/compression.hpp"
#include "src/jit/entry.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail {

[[gnu::weak]] extern const char* installed_package;  // see raddle/package.hpp

namespace {

namespace fs = std::filesystem;

constexpr const char* kProgram = "raddle-compile";

/// Of the program or the shared library that holds this code.
fs::path own_folder() {
  Dl_info symbol{};
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  std::error_code ignored;
  return fs::canonical(module != nullptr && *module->l_name != '\0' ? module->l_name : "/proc/self/exe", ignored)
      .parent_path();
}

fs::path find_package() {
  const auto is_package = [](const fs::path& folder) { return access((folder / kProgram).c_str(), X_OK) == 0; };
  if (&installed_package != nullptr && is_package(installed_package)) return installed_package;
  // In a build folder, in the Python package, and beside the installed `raddle` program.
  const fs::path own = own_folder();
  for (const char* place : {".", "_bin", RADDLE_PACKAGE_FROM_BIN}) {
    if (!own.empty() && is_package(own / place)) return own / place;
  }
  return {};
}

fs::path in_package(const fs::path& name) {
  static const auto& found = *new fs::path(find_package());
  const fs::path chosen = environment("RADDLE_PACKAGE_DIR");
  const fs::path& folder = chosen.empty() ? found : chosen;
  return folder.empty() ? folder : folder / name;
}

std::string shipped_name(const KernelSource& source) { return fmt::format("{:.200}{}", source.name, kEntryExtension); }

}  // namespace

fs::path compile_program() { return in_package(kProgram); }

std::optional<std::string> read_shipped(const KernelSource& source, std::string_view compiler) {
  const File file(open(in_package(fs::path("kernels") / shipped_name(source)).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) return std::nullopt;
  const std::optional<std::string> entry = read_entry(file, entry_key(source, compiler));
  return entry ? std::optional(decompressed(*entry)) : std::nullopt;
}

fs::path write_shipped(const fs::path& folder, const KernelSource& source, std::string_view compiler,
                       const std::string& payload) {
  fs::path path = folder / shipped_name(source);
  const File file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!file.is_open() || !write_entry(file, entry_key(source, compiler), compressed(payload))) {
    throw Error(Error::Kind::failed,
                fmt::format("cannot write {}: {}", path.native(), std::generic_category().message(errno)));
  }
  return path;
}

}  // namespace raddle::detail
