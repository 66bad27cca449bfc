#include "src/backend/sim/host_compiler.hpp"

#include "raddle/error.hpp"
#include "src/backend/sim/host_tools.hpp"
#include "src/backend/sim/instructions.hpp"

namespace raddle::detail::sim {
namespace {

std::string compile(const KernelSource& source, Command command) {
  const Folder folder;
  std::ranges::copy(write_source(source, folder), std::back_inserter(command));
  command.insert(command.end(), {folder.path("kernel.cpp"), "-o", folder.path("kernel.so")});
  const bool compiled = run_tool(command, folder);
  std::string library = folder.read("kernel.so");
  if (!compiled || library.empty()) {
    refuse_if_users_mistake(source, folder.read("log"));
    throw Error(Error::Kind::failed,
                fmt::format("sim: kernel {} does not compile for the host:\n{}", source.name, folder.read("log")));
  }
  return library;
}

const KernelEntry* build_and_load(const KernelSource& source) {
  Command command = host_compiler();
  // Without "defs", a missing function ends the process when it is called.
  command.insert(command.end(), {"-w", "-shared", "-Wl,-z,defs"});
  const std::string library = cached_library(source, command, [&] { return compile(source, command); });
  const auto* const entry = static_cast<const KernelEntry*>(load_symbol(library, source.name));
  install_instructions(*entry->hardware);
  return entry;
}

}  // namespace

void install_instructions(Hardware& hardware) {
  for (const auto install : {install_thread_instructions, install_barrier_instructions, install_memory_instructions,
                             install_matrix_instructions, install_tma_instructions, install_wgmma_instructions}) {
    install(hardware);
  }
}

const KernelEntry& load_kernel(const KernelSource& source) {
  return *made_once<const KernelEntry*>(source.name + "\n" + source.text, [&] { return build_and_load(source); });
}

}  // namespace raddle::detail::sim
