#include "src/backend/cuda/compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string_view>

#include "raddle/error.hpp"
#include "src/backend/cuda/nvrtc.hpp"
#include "src/core/joined.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/package.hpp"
#include "src/jit/parallel.hpp"

namespace raddle::detail::cuda {
namespace {

/// Those that decide what a kernel compiles to.
std::vector<std::string> code_options(int arch) {
  // WGMMA and setmaxnreg exist only in the "a" variant of sm_90.
  return {"-std=c++20", "-default-device", fmt::format("-arch=sm_{}{}", arch, arch == 90 ? "a" : ""),
          "--ptxas-options=-v"};
}

std::vector<std::string> options_for(int arch) {
  std::vector<std::string> options = code_options(arch);
  // Where there is a driver, NVRTC has a cache of its own since 12.9. A hit in it comes without ptxas's log.
  if (nvrtc(arch).version >= 12090) options.emplace_back("--no-cache");
  return options;
}

/// One run of NVRTC.
class Program {
 public:
  explicit Program(const KernelSource& source) : nvrtc_(nvrtc(source.arch)) {
    std::vector<const char*> texts;
    std::vector<const char*> paths;
    for (const EmbeddedHeader& header : embedded_headers()) {
      texts.push_back(header.text.data());
      paths.push_back(header.path);
    }
    check(nvrtc_.nvrtcCreateProgram(&program_, source.text.c_str(), (source.name + ".cu").c_str(),
                                    static_cast<int>(texts.size()), texts.data(), paths.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtc_.nvrtcDestroyProgram(&program_); }

  void build(const KernelSource& source) {
    std::vector<std::string> options = options_for(source.arch);
    options.insert(options.end(), source.options.begin(), source.options.end());
    for (const std::string& symbol : source.symbols) check(nvrtc_.nvrtcAddNameExpression(program_, symbol.c_str()));
    std::vector<const char*> words(options.size());
    std::transform(options.begin(), options.end(), words.begin(), [](const std::string& word) { return word.c_str(); });
    const nvrtcResult result = nvrtc_.nvrtcCompileProgram(program_, static_cast<int>(words.size()), words.data());
    if (result == NVRTC_SUCCESS) return note_mangled(source.symbols);
    refuse_if_users_mistake(source, log());
    throw Error(result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? Error::Kind::unavailable : Error::Kind::failed,
                fmt::format("{} did not compile for sm_{} with {} ({}):\n{}", source.name, source.arch, nvrtc_.path,
                            nvrtc_.nvrtcGetErrorString(result), log()));
  }

  [[nodiscard]] std::string cubin() const { return fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN); }
  [[nodiscard]] std::string ptx() const { return text(fetch(nvrtc_.nvrtcGetPTXSize, nvrtc_.nvrtcGetPTX)); }
  [[nodiscard]] std::string log() const {
    return mangled_ + text(fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog));
  }

 private:
  void note_mangled(const std::vector<std::string>& symbols) {
    for (const std::string& symbol : symbols) {
      const char* name = nullptr;
      check(nvrtc_.nvrtcGetLoweredName(program_, symbol.c_str(), &name));
      mangled_.append(name).append("\n");
    }
  }

  void check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return;
    throw Error(Error::Kind::failed, fmt::format("NVRTC failed: {}", nvrtc_.nvrtcGetErrorString(result)));
  }

  [[nodiscard]] std::string fetch(decltype(&nvrtcGetCUBINSize) get_size, decltype(&nvrtcGetCUBIN) get) const {
    std::size_t size = 0;
    check(get_size(program_, &size));
    std::string bytes(size, '\0');
    check(get(program_, bytes.data()));
    return bytes;
  }

  static std::string text(const std::string& terminated) { return terminated.substr(0, terminated.find('\0')); }

  const Nvrtc& nvrtc_;
  nvrtcProgram program_ = nullptr;
  std::string mangled_;
};

bool contains(std::string_view text, std::string_view piece) { return text.find(piece) != std::string_view::npos; }

/// The 8 of "8 bytes spill stores"; 0 if the line lacks `unit`.
int number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) return 0;
  std::size_t start = end;
  while (start > 0 && std::isdigit(static_cast<unsigned char>(line[start - 1])) != 0) --start;
  int number = 0;
  std::from_chars(line.data() + start, line.data() + end, number);
  return number;
}

bool is_fault(std::string_view line) {
  // The C75xx notes: WGMMA serialised, a wait or an arrive injected, setmaxnreg ignored. ptxas calls them mere info.
  return contains(line, "(C75") || contains(line, "Potential Performance Loss") ||
         number_before(line, " bytes stack frame") > 0 || number_before(line, " bytes spill stores") > 0 ||
         number_before(line, " bytes spill loads") > 0;
}

std::string_view without_prefix(std::string_view line) {
  if (line.starts_with("ptxas")) line.remove_prefix(std::min(line.find_first_of(":."), line.size()));
  line.remove_prefix(std::min(line.find_first_not_of(":. "), line.size()));
  return line;
}

std::string cache_compiler(int arch) { return nvrtc(arch).identity + " " + joined(options_for(arch), " "); }

/// A shipped kernel is found without NVRTC, so its key has only what the driver needs to know of that.
std::string package_compiler(int arch, int major) {
  return fmt::format("CUDA {} {}", major, joined(code_options(arch), " "));
}

/// An entry is the log, a NUL and the cubin.
std::string nvrtc_entry(const KernelSource& source) {
  return cached_compile(source, cache_compiler(source.arch), [&] {
    Program program(source);
    program.build(source);
    return program.log() + '\0' + program.cubin();
  });
}

CompiledKernel kernel_in(const std::string& entry) {
  const std::size_t border = entry.find('\0');
  return {.cubin = entry.substr(border + 1), .log = entry.substr(0, border)};
}

std::optional<std::string> shipped_entry(const KernelSource& source) {
  for (const int major : loadable_majors()) {
    if (auto entry = read_shipped(source, package_compiler(source.arch, major))) return entry;
  }
  return std::nullopt;
}

}  // namespace

CompiledKernel compile(const KernelSource& source) {
  const std::optional<std::string> shipped = shipped_entry(source);
  return kernel_in(shipped ? *shipped : nvrtc_entry(source));
}

std::optional<CompiledKernel> find_compiled(const KernelSource& source) {
  std::optional<std::string> entry = shipped_entry(source);
  if (!entry) entry = find_cached(source, cache_compiler(source.arch));
  return entry ? std::optional(kernel_in(*entry)) : std::nullopt;
}

std::filesystem::path ship(const KernelSource& source, const std::filesystem::path& folder) {
  return write_shipped(folder, source, package_compiler(source.arch, nvrtc(source.arch).version / 1000),
                       nvrtc_entry(source));
}

std::string compile_to_ptx(const KernelSource& source) {
  Program program(source);
  program.build(source);
  return program.ptx();
}

Diagnosis diagnose(const CompiledKernel& kernel) {
  Diagnosis diagnosis;
  for (std::string_view rest = kernel.log; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (contains(line, "Used ")) diagnosis.registers = std::max(diagnosis.registers, number_before(line, " registers"));
    if (is_fault(line)) diagnosis.faults.emplace_back(without_prefix(line));
  }
  return diagnosis;
}

std::vector<Diagnosis> check_sources(std::span<const KernelSource> sources) {
  std::vector<Diagnosis> diagnoses(sources.size());
  run_in_parallel(sources.size(), [&](std::size_t index) {
    try {
      diagnoses[index] = diagnose(compile(sources[index]));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::failed) throw;
      diagnoses[index].faults = {error.what()};
    }
  });
  return diagnoses;
}

}  // namespace raddle::detail::cuda
