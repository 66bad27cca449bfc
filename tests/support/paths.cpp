#include "tests/support/paths.hpp"

#include <filesystem>

namespace raddle::test {
namespace {

namespace fs = std::filesystem;

fs::path bin_directory() { return fs::canonical("/proc/self/exe").parent_path(); }

fs::path find_source_directory() {
  const fs::path as_built = bin_directory() / RADDLE_SOURCE_FROM_BIN;
  // A program that was copied elsewhere on its own is run from the source tree's root.
  return fs::exists(as_built / "include/raddle") ? fs::canonical(as_built) : fs::current_path();
}

}  // namespace

const char* source_directory() {
  static const fs::path kPath = find_source_directory();
  return kPath.c_str();
}

const char* build_directory() {
  static const fs::path kPath = bin_directory().parent_path();
  return kPath.c_str();
}

const char* cli_path() {
  static const fs::path kPath = bin_directory() / "raddle";
  return kPath.c_str();
}

}  // namespace raddle::test
