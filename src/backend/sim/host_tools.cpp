#include "src/backend/sim/host_tools.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <system_error>

#include "raddle/error.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/file.hpp"
#include "src/jit/process.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::sim {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_errno(const std::string& what, int error) {
  throw Error(Error::Kind::unavailable, fmt::format("sim: {}: {}", what, std::generic_category().message(error)));
}

}  // namespace

Folder::Folder() {
  const std::string parent = environment("TMPDIR");
  std::string name = (parent.empty() ? "/tmp" : parent) + "/raddle-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) refuse_errno("cannot make " + name + " (TMPDIR chooses the place)", errno);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Folder::write(const std::string& name, std::string_view bytes) const {
  std::error_code ignored;  // the write then fails
  fs::create_directories((path_ / name).parent_path(), ignored);
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << bytes).flush()) refuse_errno("cannot write " + path(name), errno);
}

std::string Folder::read(const std::string& name) const {
  std::ifstream file(path(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
}

bool run_tool(const Command& command, const Folder& folder) {
  const File nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  const Process tool = start_process(command, nothing.get(), folder.path("log"));
  if (tool.error != 0) {
    const bool is_compiler = command[0] == host_compiler()[0] || command[0] == "g++";
    refuse_errno(
        fmt::format(fmt::runtime(is_compiler ? "cannot run the host compiler '{}' (RADDLE_HOST_CXX names another)"
                                             : "cannot run '{}' (it comes with binutils)"),
                    command[0]),
        tool.error);
  }
  return tool.wait();
}

const std::string& version_of(const std::string& compiler) {
  return made_once<std::string>(compiler, [&] {
    const Folder folder;
    if (!run_tool({compiler, "-v"}, folder)) {
      throw Error(Error::Kind::unavailable,
                  fmt::format("sim: '{} -v' failed, so it is no host compiler (RADDLE_HOST_CXX names another)\n{}",
                              compiler, folder.read("log")));
    }
    return folder.read("log");
  });
}

Command host_compiler() {
  const std::string chosen = environment("RADDLE_HOST_CXX");
  Command command{chosen.empty() ? "c++" : chosen,
                  "-std=c++20",
                  "-Og",  // a kernel takes far longer to compile than to run
                  "-ffp-contract=off",
                  "-fno-strict-aliasing",
                  "-fvisibility=hidden",
                  "-fPIC",
                  "-pipe",
                  "--param=ggc-min-heapsize=524288"};  // GCC then rarely stops to collect garbage
  // The layout algebra then does without <string>, as under NVRTC. That header takes as long to compile as a kernel.
  command.insert(command.end(), {"-D__CUDACC_RTC__", "-D__trap=__builtin_trap"});
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");  // or each multiply_add() is a call
#endif
  return command;
}

Command write_source(const KernelSource& source, const Folder& folder) {
  for (const EmbeddedHeader& header : headers_of(source)) folder.write(header.path, header.text);
  folder.write("kernel.cpp", source.text);
  return {"-I" + folder.path(""), "-fmacro-prefix-map=" + folder.path("") + "="};
}

std::string cached_library(const KernelSource& source, const Command& command,
                           const std::function<std::string()>& build) {
  std::string identity = version_of(command[0]);
  for (const std::string& word : command) identity += " " + word;
  return cached_compile(source, identity, build);
}

const void* load_symbol(std::string_view library, const std::string& symbol) {
  const Folder folder;
  folder.write(symbol + ".so", library);
  const SharedLibrary loaded(folder.path(symbol + ".so"));
  if (!loaded) {
    throw Error(Error::Kind::unavailable,
                fmt::format("sim: cannot load a kernel (TMPDIR must allow programs to run): {}", loaded.error()));
  }
  const void* const address = loaded.find(symbol.c_str());
  if (address == nullptr) throw Error(Error::Kind::failed, fmt::format("sim: the source has no kernel {}", symbol));
  return address;
}

}  // namespace raddle::detail::sim
