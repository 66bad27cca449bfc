// A Kernel's source, and what has been compiled of it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "raddle/kernel.hpp"
#include "src/jit/user_source.hpp"

namespace raddle::detail {

namespace cuda {
class Context;
class UserFunction;
}  // namespace cuda

class UserKernel {
 public:
  struct Outcome {
    KernelCounts counts;
    std::vector<std::size_t> written;  // the arguments through which the kernel may write
  };

  UserKernel(std::string source, std::string name, std::string file);

  Outcome run(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
              const std::optional<CacheModel>& counting, const Options& options);

 private:
  const cuda::UserFunction& function_in(cuda::Context& context);

  UserSource source_;
  std::vector<DeclaredParameter> declared_;
  std::mutex loading_;
  std::unordered_map<const cuda::Context*, const cuda::UserFunction*> functions_;
};

}  // namespace raddle::detail
