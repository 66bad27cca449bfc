// The commands of raddle-compile that have files of their own.
#pragma once

#include <filesystem>
#include <string>

namespace raddle::detail::tool {

/// Leaves a server behind, which has workers do the jobs on standard input, urgent ones first. When that input ends,
/// the server and its workers end at once.
void serve();

/// Makes `folder` hold the shipped kernels whose names match `pattern`, and no others.
void ship(const std::filesystem::path& folder, const std::string& pattern);

/// Prints the family and the name of each shipped kernel.
void list();

}  // namespace raddle::detail::tool
