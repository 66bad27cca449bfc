// A user's kernel on the GPU.
#pragma once

#include <vector>

#include "raddle/kernel.hpp"
#include "src/backend/cuda/context.hpp"
#include "src/jit/user_source.hpp"

namespace raddle::detail::cuda {

struct CompiledUserKernel {
  CompiledKernel compiled;
  std::string symbol;
  std::vector<int> codes;  // see Parameter
};

/// It needs NVRTC but no GPU. Throws Error (invalid_argument) with the log if the source does not compile.
CompiledUserKernel compile(const UserSource& source, int arch);

class UserFunction {
 public:
  UserFunction(const UserSource& source, Context& context);

  [[nodiscard]] const std::vector<int>& codes() const { return codes_; }

  /// The context must be current. Each parameter is in the first bytes of its own element.
  void launch(const KernelLaunch& shape, std::vector<TensorMap>& parameters, CUstream stream) const;

 private:
  UserFunction(CompiledUserKernel kernel, const Context& context);

  std::vector<int> codes_;
  Kernel kernel_;
};

}  // namespace raddle::detail::cuda
