// raddle-compile. The library and its install run it; users need not.
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <vector>

#include "src/backend/cuda/compiler.hpp"
#include "src/backend/cuda/workers.hpp"
#include "tools/compile/commands.hpp"

namespace raddle::detail::tool {
namespace {

/// A pipe that the starting program left open would otherwise not end while this one runs.
void close_inherited_files() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    descriptors.push_back(std::stoi(file.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor > STDERR_FILENO) close(descriptor);
  }
}

/// If the kernel does not compile, whoever needs it meets the same error.
void work() {
  const cuda::Job job = cuda::Job::read(std::cin).value();
  setenv("RADDLE_NVRTC", job.nvrtc.c_str(), 1);
  setenv("RADDLE_CACHE_DIR", job.cache.c_str(), 1);
  cuda::compile(job.source);
}

int run(const std::vector<std::string>& words) {
  close_inherited_files();
  const std::string command = words.empty() ? "" : words.front();
  if (command == "work") {
    work();
  } else if (command == "serve") {
    serve();
  } else if (command == "list") {
    list();
  } else if (command == "ship" && words.size() >= 3) {
    for (std::size_t index = 3; index < words.size(); ++index) cuda::add_nvrtc_folder(words[index]);
    ship(words[1], words[2]);
  } else {
    std::cerr << "usage: raddle-compile list | ship FOLDER PATTERN [NVRTC_FOLDER...] | work | serve\n";
    return 2;
  }
  return 0;
}

}  // namespace
}  // namespace raddle::detail::tool

int main(int count, char** words) {
  try {
    return raddle::detail::tool::run({words + 1, words + count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
