// Holds the arguments of a launch against the kernel's parameters, and turns them into the parameters' bytes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "raddle/kernel.hpp"
#include "src/core/launch.hpp"
#include "src/jit/user_source.hpp"

namespace raddle::detail {

/// Memory that a parameter leads to.
struct BoundTensor {
  std::size_t argument;
  std::string name;
  ConstView view;
  Access access;
};

struct BoundArguments {
  std::vector<TensorMap> parameters;  // each in the first bytes of its own element
  std::vector<BoundTensor> tensors;
};

/// The device of the tensors, or the simulator if that is the host or there are none. Throws if they differ.
Device device_of(std::span<const KernelArgument> arguments);

/// `codes` are those of the kernel's Parameters. Throws Error (unsupported_type or invalid_argument) unless all fit.
BoundArguments bind_arguments(std::span<const KernelArgument> arguments, std::span<const int> codes,
                              std::span<const DeclaredParameter> declared, BoundParams::Encode encode);

}  // namespace raddle::detail
