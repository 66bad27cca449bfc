// A user's CUDA C++, and the translation units that NVRTC and the host compiler get for it. Both keep its lines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "src/core/kernel.hpp"

namespace raddle::detail {

struct UserSource {
  std::string text;
  std::string name;  // of the kernel, as C++ spells it
  std::string file;
};

/// Fills in the default file. Throws Error (invalid_argument) for a name or a file that cannot stand in source text.
UserSource checked_source(std::string text, std::string name, std::string file);

/// Its symbols are the kernel, and an instance of `signature` for its parameters.
KernelSource source_for_nvrtc(const UserSource& source, int arch);

/// It exports a UserEntry.
KernelSource source_for_host(const UserSource& source, int arch);

/// What the kernel's declaration says of a parameter.
struct DeclaredParameter {
  std::string name;
  bool is_grid_constant = false;
};

/// Empty if the text does not plainly show them, as when a macro declares the kernel.
std::vector<DeclaredParameter> declared_parameters(const UserSource& source);

enum class Compiler : unsigned char { nvrtc, host };

/// Throws the Error for a failed compilation with this log.
[[noreturn]] void refuse_compilation(const UserSource& source, Compiler compiler, std::string_view log);

}  // namespace raddle::detail
