// What is installed with the library: a program that compiles kernels, and kernels that are compiled already.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "src/jit/source.hpp"

namespace raddle::detail {

/// The `raddle-compile` program. Empty if the library runs without its package.
std::filesystem::path compile_program();

/// The package's entry for this source and `compiler`, if it has a whole one.
std::optional<std::string> read_shipped(const KernelSource& source, std::string_view compiler);

/// Writes such an entry into `folder`, and returns its file. Throws Error (failed) if it cannot.
std::filesystem::path write_shipped(const std::filesystem::path& folder, const KernelSource& source,
                                    std::string_view compiler, const std::string& payload);

}  // namespace raddle::detail
