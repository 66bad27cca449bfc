#include "src/core/kernel.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "src/core/registry.hpp"

namespace raddle::detail {
namespace {

constexpr int kReservedSharedBytes = 1024;  // the driver's, for each block

std::string text_of(const KernelDescription& kernel) {
  const std::string config =
      kernel.config.empty() ? "" : fmt::format("static constexpr auto kConfig = {};\n", kernel.config);
  return fmt::format(
      "{}\n#include \"{}\"\n{}"
      "namespace raddle::detail {{\n{}"
      "RADDLE_KERNEL({}, {}, {}, {}) {{ {}; }}\n"
      "}}\n",
      kernel.macros, kernel.header, kernel.definitions, config, kernel.name, kernel.params, kernel.resources.threads,
      kernel.resources.blocks_per_sm, kernel.body);
}

}  // namespace

int resident_blocks(const Resources& resources, const Gpu& gpu) {
  return std::min(resources.blocks_per_sm, gpu.shared_bytes_per_sm / (resources.shared_bytes + kReservedSharedBytes));
}

const Kernel& kernel_of(const KernelDescription& description) {
  static auto& kernels = *new Registry<std::string, Kernel, std::hash<std::string>, 509>;
  return kernels.find_or_make(description.name, [&] {
    return Kernel{{description.name, text_of(description), description.arch, description.expression},
                  description.resources};
  });
}

}  // namespace raddle::detail
