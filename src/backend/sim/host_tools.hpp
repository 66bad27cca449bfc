// The host's compiler and binary tools, and the folders that they work in.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "src/core/registry.hpp"
#include "src/jit/source.hpp"

namespace raddle::detail::sim {

using Command = std::vector<std::string>;

/// A private folder that lasts as long as this object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] std::string path(const std::string& name) const { return path_ / name; }
  void write(const std::string& name, std::string_view bytes) const;
  [[nodiscard]] std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

/// Runs a program without a shell, and tells whether it succeeded. Its output goes to the folder's "log".
bool run_tool(const Command& command, const Folder& folder);

/// RADDLE_HOST_CXX, or c++, with the options that every kernel gets.
Command host_compiler();

/// What `-v` prints, which names the target too.
const std::string& version_of(const std::string& compiler);

/// Writes the source as "kernel.cpp", beside the headers that it includes. Returns the options that find those.
Command write_source(const KernelSource& source, const Folder& folder);

/// What `build` returns for this source and command, from the disk cache if it is there.
std::string cached_library(const KernelSource& source, const Command& command,
                           const std::function<std::string()>& build);

/// Loads a shared library for the life of the process, and returns a symbol of it.
const void* load_symbol(std::string_view library, const std::string& symbol);

/// A value that is made once for each key, without holding up those who want another key. It is never destroyed.
template <class Value, class Make>
const Value& made_once(const std::string& key, Make make) {
  using Entry = std::pair<std::mutex, std::optional<Value>>;
  static auto& entries = *new Registry<std::string, Entry*>;
  auto& [making, value] = *entries.find_or_make(key, [] { return new Entry; });
  const std::lock_guard lock(making);
  if (!value) value = make();
  return *value;
}

}  // namespace raddle::detail::sim
