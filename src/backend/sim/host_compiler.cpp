#include "src/backend/sim/host_compiler.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iterator>

#include <mutex>
#include <optional>
#include <system_error>

#include "raddle/error.hpp"
#include "src/backend/sim/instructions.hpp"
#include "src/core/registry.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::sim {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_errno(const std::string& what, int error) {
  throw Error(Error::Kind::unavailable, fmt::format("sim: {}: {}", what, std::generic_category().message(error)));
}

/// A private folder that lasts as long as this object.
class Folder {
 public:
  Folder() {
    const std::string parent = environment("TMPDIR");
    std::string name = (parent.empty() ? "/tmp" : parent) + "/raddle-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) refuse_errno("cannot make " + name + " (TMPDIR chooses the place)", errno);
    path_ = name;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] std::string path(const std::string& name) const { return path_ / name; }

  void write(const std::string& name, std::string_view bytes) const {
    std::error_code ignored;  // the write then fails
    fs::create_directories((path_ / name).parent_path(), ignored);
    std::ofstream file(path(name), std::ios::binary);
    if (!(file << bytes).flush()) refuse_errno("cannot write " + path(name), errno);
  }

  [[nodiscard]] std::string read(const std::string& name) const {
    std::ifstream file(path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
  }

 private:
  fs::path path_;
};

/// Runs the compiler without a shell. Its output goes to the folder's "log".
bool run_compiler(std::vector<std::string> command, const Folder& folder) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const std::string log = folder.path("log");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    refuse_errno(fmt::format("cannot run the host compiler '{}' (RADDLE_HOST_CXX names another)", command[0]), error);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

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

const std::string& version_of(const std::string& compiler) {
  return made_once<std::string>(compiler, [&] {
    const Folder folder;
    if (!run_compiler({compiler, "-v"}, folder)) {  // unlike --version, this names the target too
      throw Error(Error::Kind::unavailable,
                  fmt::format("sim: '{} -v' failed, so it is no host compiler (RADDLE_HOST_CXX names another)\n{}",
                              compiler, folder.read("log")));
    }
    return folder.read("log");
  });
}

std::vector<std::string> compiler_command() {
  const std::string chosen = environment("RADDLE_HOST_CXX");
  std::vector<std::string> command{chosen.empty() ? "c++" : chosen,
                                   "-std=c++20",
                                   "-Og",  // a kernel takes far longer to compile than to run
                                   "-ffp-contract=off",
                                   "-fno-strict-aliasing",
                                   "-fvisibility=hidden",
                                   "-fPIC",
                                   "-shared",
                                   "-Wl,-z,defs",  // or a missing function ends the process when it is called
                                   "-pipe",
                                   "--param=ggc-min-heapsize=524288",  // GCC then rarely stops to collect garbage
                                   "-w"};
  // The layout algebra then does without <string>, as under NVRTC. That header takes as long to compile as a kernel.
  command.insert(command.end(), {"-D__CUDACC_RTC__", "-D__trap=__builtin_trap"});
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");  // or each multiply_add() is a call
#endif
  return command;
}

std::string compile(const KernelSource& source, std::vector<std::string> command) {
  const Folder folder;
  for (const EmbeddedHeader& header : headers_of(source)) folder.write(header.path, header.text);
  folder.write("kernel.cpp", source.text);
  const std::string root = folder.path("");
  command.insert(command.end(),
                 {"-I" + root, "-fmacro-prefix-map=" + root + "=", root + "kernel.cpp", "-o", root + "kernel.so"});
  const bool compiled = run_compiler(std::move(command), folder);
  std::string library = folder.read("kernel.so");
  if (!compiled || library.empty()) {
    refuse_if_users_mistake(source, folder.read("log"));
    throw Error(Error::Kind::failed,
                fmt::format("sim: kernel {} does not compile for the host:\n{}", source.name, folder.read("log")));
  }
  return library;
}

const KernelEntry* build_and_load(const KernelSource& source) {
  const std::vector<std::string> command = compiler_command();
  std::string identity = version_of(command[0]);
  for (const std::string& word : command) identity += " " + word;
  const Folder folder;
  folder.write(source.name + ".so", cached_compile(source, identity, [&] { return compile(source, command); }));
  const SharedLibrary library(folder.path(source.name + ".so"));
  if (!library) {
    throw Error(Error::Kind::unavailable,
                fmt::format("sim: cannot load a kernel (TMPDIR must allow programs to run): {}", library.error()));
  }
  const auto* const entry = static_cast<const KernelEntry*>(library.find(source.name.c_str()));
  if (entry == nullptr) throw Error(Error::Kind::failed, fmt::format("sim: the source has no kernel {}", source.name));
  for (const auto install : {install_thread_instructions, install_barrier_instructions, install_memory_instructions,
                             install_matrix_instructions, install_tma_instructions, install_wgmma_instructions}) {
    install(*entry->hardware);
  }
  return entry;
}

}  // namespace

const KernelEntry& load_kernel(const KernelSource& source) {
  return *made_once<const KernelEntry*>(source.name + "\n" + source.text, [&] { return build_and_load(source); });
}

}  // namespace raddle::detail::sim
