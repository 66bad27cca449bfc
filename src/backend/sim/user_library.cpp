#include "src/backend/sim/user_library.hpp"

#include <charconv>
#include <sstream>

#include "src/backend/sim/host_compiler.hpp"
#include "src/backend/sim/host_tools.hpp"
#include "src/backend/sim/instructions.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail::sim {
namespace {

/// Where the debugging information says that raddle's headers are.
constexpr std::string_view kHeaderFolder = "/raddle-headers/";

void extend(Command& command, const Command& words) { command.insert(command.end(), words.begin(), words.end()); }

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// Without the name of the folder, which is gone by the time that anyone reads it.
std::string log_of(const Folder& folder) {
  std::string log = folder.read("log");
  const std::string root = folder.path("");
  for (std::size_t at = log.find(root); at != std::string::npos; at = log.find(root, at)) log.erase(at, root.size());
  return log;
}

/// From "folder/file:12", and whatever follows the number.
SourceLine parse_line(std::string_view text) {
  text = text.substr(0, text.find(" (discriminator"));
  const std::size_t colon = std::min(text.rfind(':'), text.size() - 1);
  SourceLine parsed{std::filesystem::path(text.substr(0, colon)).filename()};
  std::from_chars(text.data() + colon + 1, text.data() + text.size(), parsed.line);
  return parsed;
}

/// It takes GCC, whose -Og inlines what it is told to, and otherwise leaves each access where the text has it.
Command common_options() {
  Command command = host_compiler();
  if (version_of(command[0]).find("gcc version") == std::string::npos) command[0] = "g++";
  extend(command, {"-DRADDLE_USER_KERNEL", "-fno-exceptions", "-ffunction-sections", "-fdata-sections"});
#ifdef __aarch64__
  command.emplace_back("-mtls-dialect=trad");  // which calls __tls_get_addr
#endif
  return command;
}

/// With DWARF 5, addr2line 2.40 gives some lines the wrong file.
Command instrumenting_options() {
  Command command = common_options();
  extend(command, {"-c", "-gdwarf-4", "-g1", "-fsanitize=thread,bounds,object-size,integer-divide-by-zero,return",
                   "-fwrapv", "-Wno-attributes", "-Wno-narrowing", "-fno-builtin-memcpy", "-fno-builtin-memmove",
                   "-fno-builtin-memset", "-U_FORTIFY_SOURCE", "-ftls-model=global-dynamic"});
  extend(command, {"--param=tsan-distinguish-volatile=1", "-fno-extern-tls-init",
                   fmt::format("-Werror=frame-larger-than={}", kMostLocalBytes)});
  return command;
}

/// The thread-local symbols that `nm` lists with these options.
std::vector<SharedVariable> shared_symbols(const Folder& folder, const char* file, const Command& options) {
  Command command{"nm", "--format=sysv", folder.path(file)};
  extend(command, options);
  if (!run_tool(command, folder)) refuse<Error::Kind::unavailable>("nm failed:\n{}", folder.read("log"));
  std::vector<SharedVariable> symbols;
  for (const std::string& line : split(folder.read("log"), '\n')) {
    const std::vector<std::string> fields = split(line, '|');  // name, value, class, type, size and more
    if (fields.size() < 5 || !fields[3].ends_with("TLS")) continue;
    const auto number = [](const std::string& hex) { return static_cast<u32>(std::strtoul(hex.c_str(), nullptr, 16)); };
    const std::string name = fields[0].substr(0, fields[0].find_last_not_of(' ') + 1);
    symbols.push_back({name.substr(name.rfind(':') + 1), number(fields[1]), number(fields[4]),
                       name.starts_with("guard variable") || name == "__tls_guard"});
  }
  return symbols;
}

/// The hooks, and the place of dynamic shared memory. Every `extern __shared__` array is a thread-local symbol that the
/// kernel's object file lacks, and all of them start there.
std::string companion_of(const Folder& folder) {
  std::vector<SharedVariable> arrays = shared_symbols(folder, "kernel.o", {"--undefined-only"});
  arrays.push_back({"raddle_dynamic_start"});
  std::string labels;
  for (const SharedVariable& array : arrays) {
    labels += fmt::format(".globl {0}\n.protected {0}\n.type {0}, %tls_object\n{0}:\n", array.name);
  }
  return fmt::format(
      "#include \"kernels/lib/cuda/host/hooks.cuh\"\n"
      "asm(R\"(.pushsection .tbss.dynamic, \"awT\", %nobits\n.balign 1024\n{}.zero 1\n.popsection)\");\n",
      labels);
}

/// The place in a line of the linker's, which is in the user's own file if the linker knows none.
SourceLine caller_in(const std::string& line, const UserSource& source) {
  const SourceLine place = parse_line(line.substr(0, line.rfind(": ")));
  return place.line != 0 ? place : SourceLine{source.file};
}

/// The linker drops the functions that the kernel does not call, so only the rest can be at fault.
[[noreturn]] void refuse_undefined(const UserSource& source, const std::string& log) {
  constexpr std::string_view kMark = "raddle_inline_ptx<";
  constexpr auto kUnavailable = Error::Kind::unavailable;
  for (const std::string& line : split(log, '\n')) {  // as "folder/file:12: undefined reference to `symbol'"
    const auto has = [&](std::string_view part) { return line.find(part) != std::string::npos; };
    if (has(kMark)) {
      refuse<kUnavailable>("the simulator cannot run inline PTX, and {}:{} has an asm statement",
                           caller_in(line, source).file, std::stoi(line.substr(line.find(kMark) + kMark.size())));
    }
    if (has("__wrap_")) {
      const auto [file, number] = caller_in(line, source);
      refuse<kUnavailable>("the simulator has no heap, and {}:{} uses malloc or new", file, number);
    }
    if (has("__tsan_atomic")) {
      refuse<kUnavailable>("the simulator has only CUDA's atomic functions, but {} uses std::atomic or a built-in one",
                           source.file);
    }
  }
  refuse("{} does not link for the simulator:\n{:.4000}", source.file, log);
}

std::string build(const KernelSource& source, const UserSource& original) {
  const Folder folder;
  const Command paths = write_source(source, folder);
  Command compile = instrumenting_options();
  extend(compile, paths);
  extend(compile, {fmt::format("-fdebug-prefix-map={}={}", folder.path(""), kHeaderFolder), folder.path("kernel.cpp"),
                   "-o", folder.path("kernel.o")});
  if (!run_tool(compile, folder)) refuse_compilation(original, Compiler::host, log_of(folder));

  folder.write("companion.cpp", companion_of(folder));
  Command link = common_options();
  extend(link, paths);
  extend(link, {"-w", "-O2", "-shared",
                "-Wl,-z,defs,--gc-sections,-u,raddle_dynamic_start,--wrap=memcpy,--wrap=memmove,--wrap=memset",
                "-Wl,--wrap=malloc,--wrap=calloc,--wrap=_Znwm,--wrap=_Znam",  // which leaves them undefined
                folder.path("kernel.o"), folder.path("companion.cpp"), "-o", folder.path("kernel.so")});
  if (!run_tool(link, folder)) refuse_undefined(original, log_of(folder));
  return folder.read("kernel.so");
}

}  // namespace

UserLibrary::UserLibrary(const KernelSource& source, const UserSource& original)
    : file_(cached_library(source, instrumenting_options(), [&] { return build(source, original); })),
      entry_(static_cast<const UserEntry*>(load_symbol(file_, "raddle_entry"))) {
  if (entry_->language->called_too_early) {
    refuse("{} has a global variable whose initialiser is not a constant, but CUDA needs one that is", original.file);
  }
  const Folder folder;
  folder.write("kernel.so", file_);
  for (SharedVariable& symbol :
       shared_symbols(folder, "kernel.so", {"--defined-only", "--demangle", "--numeric-sort"})) {
    if (symbol.name == "raddle_dynamic_start") dynamic_offset_ = symbol.offset;
    if (symbol.bytes != 0) variables_.push_back(std::move(symbol));
  }
  install_instructions(*entry_->hardware);
  entry_->hardware->shared_base += dynamic_offset_;
  install_cuda_memory(*entry_->language);
  install_cuda_threads(*entry_->language);
}

const UserLibrary& UserLibrary::of(const UserSource& source, int arch) {
  const KernelSource text = source_for_host(source, arch);
  return *made_once<const UserLibrary*>(text.text, [&] { return new UserLibrary(text, source); });
}

const SharedVariable* UserLibrary::variable_at(u32 offset) const {
  const auto found =
      std::ranges::find_if(variables_, [&](const SharedVariable& each) { return offset - each.offset < each.bytes; });
  return found == variables_.end() ? nullptr : &*found;
}

std::string UserLibrary::name_of(u32 offset) const {
  const auto byte = static_cast<int>(offset);
  const SharedVariable* nearest = nullptr;
  for (const SharedVariable& variable : variables_) {
    if (!variable.is_guard && (nearest == nullptr || static_cast<int>(variable.offset) <= byte)) nearest = &variable;
  }
  if (nearest == nullptr || (byte >= static_cast<int>(dynamic_offset_))) {
    return fmt::format("byte {} of dynamic shared memory", static_cast<int>(offset - dynamic_offset_));
  }
  return fmt::format("byte {} of the shared variable {}", static_cast<int>(offset - nearest->offset), nearest->name);
}

void UserLibrary::look_up(const std::vector<const char*>& addresses) const {
  const Folder folder;
  folder.write("kernel.so", file_);
  Command command{"addr2line", "--addresses", "--inlines", "--exe", folder.path("kernel.so")};
  // A site is a return address, which may belong to the next line.
  for (const char* address : addresses) command.push_back(fmt::format("{:#x}", address - 1 - entry_->image_begin));
  if (!run_tool(command, folder)) refuse<Error::Kind::unavailable>("addr2line failed:\n{}", folder.read("log"));

  // After each address come the lines of its inlined calls, the innermost first.
  std::size_t next = 0;
  SourceLine* wanted = nullptr;
  for (const std::string& text : split(folder.read("log"), '\n')) {
    if (text.starts_with("0x")) {
      wanted = &lines_[addresses.at(next++)];
    } else if (wanted != nullptr) {
      *wanted = parse_line(text);
      if (!text.starts_with(kHeaderFolder) && text.find("/include/c++/") == std::string::npos) wanted = nullptr;
    }
  }
}

std::vector<SourceLine> UserLibrary::lines_of(const std::vector<Site>& sites) const {
  const std::lock_guard lock(looking_up_);
  std::vector<const char*> unknown;
  for (const auto& [address, line] : sites) {
    if (line == Site::kCode && !lines_.contains(address)) unknown.push_back(address);
  }
  if (!unknown.empty()) look_up(unknown);
  std::vector<SourceLine> lines;
  lines.reserve(sites.size());
  for (const auto& [file, line] : sites) lines.push_back(line == Site::kCode ? lines_[file] : SourceLine{file, line});
  return lines;
}

}  // namespace raddle::detail::sim
