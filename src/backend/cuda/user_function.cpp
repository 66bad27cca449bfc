#include "src/backend/cuda/user_function.hpp"

#include <filesystem>
#include <sstream>

#include "src/backend/cuda/nvrtc.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::cuda {
namespace {

/// CUDA's headers: first those beside this NVRTC, in its toolkit or among NVIDIA's wheels, and then a toolkit's.
std::vector<std::string> include_options(int arch) {
  using std::filesystem::path;
  const path own = path(nvrtc(arch).path).parent_path() / "..";
  std::vector<std::string> options;
  for (const path& root :
       {own, own / "../cuda_runtime", own / "../cuda_cccl", path(environment("CUDA_HOME")), path("/usr/local/cuda")}) {
    if (root.empty()) continue;
    for (const char* folder : {"include", "include/cccl"}) options.push_back("-I" + (root / folder).native());
  }
  return options;
}

/// A symbol spells each integer among its template arguments as Li<number>E.
std::vector<int> integers_in(const std::string& symbol) {
  std::vector<int> integers;
  for (std::size_t at = symbol.find("Li"); at != std::string::npos; at = symbol.find("Li", at + 1)) {
    integers.push_back(std::stoi(symbol.substr(at + 2)));
  }
  return integers;
}

}  // namespace

CompiledUserKernel compile(const UserSource& source, int arch) {
  KernelSource unit = source_for_nvrtc(source, arch);
  unit.options = include_options(arch);
  unit.options.emplace_back("-lineinfo");  // for profilers
  CompiledUserKernel kernel;
  try {
    kernel.compiled = compile(unit);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::failed) throw;
    const std::string_view message = error.what();
    refuse_compilation(source, Compiler::nvrtc, message.substr(message.find('\n') + 1));
  }
  std::string signature;
  std::istringstream(kernel.compiled.log) >> kernel.symbol >> signature;
  kernel.codes = integers_in(signature);
  return kernel;
}

UserFunction::UserFunction(const UserSource& source, Context& context)
    : UserFunction(compile(source, context.gpu().arch), context) {}

UserFunction::UserFunction(CompiledUserKernel kernel, const Context& context)
    : codes_(std::move(kernel.codes)), kernel_(kernel.symbol, kernel.compiled, context.index(), context.handle()) {
  // A kernel with little shared memory keeps the rest as L1, as it would under the CUDA runtime.
  RADDLE_CUDA(cuFuncSetAttribute, kernel_.function(), CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
              CU_SHAREDMEM_CARVEOUT_DEFAULT);
}

void UserFunction::launch(const KernelLaunch& shape, std::vector<TensorMap>& parameters, CUstream stream) const {
  const auto size = [](int value) { return static_cast<unsigned>(value); };
  const auto& [grid, block, cluster, shared_bytes] = shape;
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {size(cluster), 1, 1};
  const CUlaunchConfig config{size(grid.x),  size(grid.y),       size(grid.z), size(block.x), size(block.y),
                              size(block.z), size(shared_bytes), stream,       &attribute,    cluster > 1 ? 1U : 0U};
  std::vector<void*> addresses;
  addresses.reserve(parameters.size());
  for (TensorMap& parameter : parameters) addresses.push_back(&parameter);
  const CUresult result = driver().cuLaunchKernelEx(&config, kernel_.function(), addresses.data(), nullptr);
  if (result == CUDA_SUCCESS) return;
  throw_driver_error(result, fmt::format("launching {} (blocks of {} threads, clusters of {}, {} dynamic shared bytes)",
                                         CallName::get(), block.x * block.y * block.z, cluster, shared_bytes));
}

}  // namespace raddle::detail::cuda
